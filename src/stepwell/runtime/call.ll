; The CPython builtin that calls a compiled function: `call(signature, arguments)`.
;
; `signature` is an array of words that function.py lays out as below, and `arguments` is a tuple. If each argument is
; an ndarray of just the right kind, the builtin makes the results, runs the entry without the GIL, and returns the
; result or a tuple of them. Otherwise it returns an int: UNUSUAL (-1), NO_WORKSPACE (-2), or the entry's status.

%array = type { i64, ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 } ; ..., 2: data, 3: rank, 4: shape, 7: dtype, 8: flags
%dtype = type { i64, ptr, ptr, i8, i8, i8 }                   ; ..., 2: the scalar type, 5: the byte order
%call = type [10 x ptr]                                       ; `struct call` of abi.py

%running = type {
  %call, ; 0
  ptr,   ; 1: the thread's state, while it has given up the GIL
  i32    ; 2: the wakeup file from before the call, such as asyncio's, or -1
}

%buffer = type {
  ptr, ; 0: the dtype
  i64, ; 1: the rank
  ptr, ; 2: the shape
  i64, ; 3: bytes
  i64, ; 4: for an argument, the flags that it needs. Those that are written need WRITEABLE (0x400).
  i64, ; 5: for a result, the argument that is donated to it, or -1
  ptr  ; 6: for a result, a Python function that makes it, or null
}

%signature = type {
  ptr,           ; 0: the entry
  i64,           ; 1: arguments
  i64,           ; 2: results
  ptr,           ; 3: the head of the list of free workspaces, which the GIL guards
  %call,         ; 4: all but the workspace, the cancel flag and `resume`
  i64,           ; 5: how the entry looks at the cancel flag: `polling` in signals.ll
  [0 x %buffer]  ; 6: the arguments and then the results
}

@stepwell_ndarray = global ptr null     ; PyArray_Type
@stepwell_new_array = global ptr null   ; PyArray_NewFromDescr
@stepwell_tuple_header = global i64 0   ; tuple.__basicsize__, which differs between versions of Python

@name = private constant [5 x i8] c"call\00"
@stepwell_method = global { ptr, ptr, i32, ptr } { ptr @name, ptr @call, i32 128, ptr null }  ; METH_FASTCALL

declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyLong_FromLong(i64)
declare ptr @PyTuple_New(i64)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyErr_Occurred()

define internal ptr @data_of(ptr %array) {
  %data.at = getelementptr %array, ptr %array, i32 0, i32 2
  %data = load ptr, ptr %data.at
  ret ptr %data
}

define internal i64 @field(ptr %buffer, i32 %number) {
  %at = getelementptr i64, ptr %buffer, i32 %number
  %word = load i64, ptr %at
  ret i64 %word
}

; An unpickled array has a dtype object of its own, so they are compared by what they hold.
define internal i1 @same_dtype(ptr %dtype, ptr %wanted) {
  %scalar = call i64 @field(ptr %dtype, i32 2)
  %wanted_scalar = call i64 @field(ptr %wanted, i32 2)
  %order.at = getelementptr %dtype, ptr %dtype, i32 0, i32 5
  %order = load i8, ptr %order.at
  %same_scalar = icmp eq i64 %scalar, %wanted_scalar
  %native = icmp ne i8 %order, 62   ; '>'
  %same = and i1 %same_scalar, %native
  ret i1 %same
}

; Whether an object is an ndarray, and no subclass, with a buffer's dtype, shape and flags.
define internal i1 @fits(ptr %object, ptr %buffer) {
entry:
  %type.at = getelementptr %array, ptr %object, i32 0, i32 1
  %type = load ptr, ptr %type.at
  %ndarray = load ptr, ptr @stepwell_ndarray
  %is_array = icmp eq ptr %type, %ndarray
  br i1 %is_array, label %header, label %no
header:
  %rank.at = getelementptr %array, ptr %object, i32 0, i32 3
  %shape.at = getelementptr %array, ptr %object, i32 0, i32 4
  %dtype.at = getelementptr %array, ptr %object, i32 0, i32 7
  %flags.at = getelementptr %array, ptr %object, i32 0, i32 8
  %rank = load i32, ptr %rank.at
  %shape = load ptr, ptr %shape.at
  %dtype = load ptr, ptr %dtype.at
  %flags = load i32, ptr %flags.at
  %wanted_dtype = load ptr, ptr %buffer
  %wanted_rank.word = call i64 @field(ptr %buffer, i32 1)
  %wanted_rank = trunc i64 %wanted_rank.word to i32
  %wanted_shape.at = getelementptr %buffer, ptr %buffer, i32 0, i32 2
  %wanted_shape = load ptr, ptr %wanted_shape.at
  %wanted_flags.word = call i64 @field(ptr %buffer, i32 4)
  %wanted_flags = trunc i64 %wanted_flags.word to i32
  %present_flags = and i32 %flags, %wanted_flags
  %same_dtype = call i1 @same_dtype(ptr %dtype, ptr %wanted_dtype)
  %same_rank = icmp eq i32 %rank, %wanted_rank
  %same_flags = icmp eq i32 %present_flags, %wanted_flags
  %same_type = and i1 %same_dtype, %same_rank
  %same_header = and i1 %same_type, %same_flags
  br i1 %same_header, label %next, label %no
next:
  %axis = phi i32 [ 0, %header ], [ %following, %compare ]
  %more = icmp slt i32 %axis, %rank
  br i1 %more, label %compare, label %yes
compare:
  %size = call i64 @field(ptr %shape, i32 %axis)
  %wanted_size = call i64 @field(ptr %wanted_shape, i32 %axis)
  %same_size = icmp eq i64 %size, %wanted_size
  %following = add i32 %axis, 1
  br i1 %same_size, label %next, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Put each argument's address in `pointers`. Returns whether all of them fit.
define internal i1 @take_arguments(ptr %objects, ptr %buffers, i64 %count, ptr %pointers) {
entry:
  br label %next
next:
  %i = phi i64 [ 0, %entry ], [ %following, %take ]
  %all = icmp eq i64 %i, %count
  br i1 %all, label %done, label %check
check:
  %object.at = getelementptr ptr, ptr %objects, i64 %i
  %object = load ptr, ptr %object.at
  %buffer = getelementptr %buffer, ptr %buffers, i64 %i
  %fits = call i1 @fits(ptr %object, ptr %buffer)
  br i1 %fits, label %take, label %done
take:
  %data = call ptr @data_of(ptr %object)
  %pointer.at = getelementptr ptr, ptr %pointers, i64 %i
  store ptr %data, ptr %pointer.at
  %following = add i64 %i, 1
  br label %next
done:
  ret i1 %all
}

; Whether an argument that is written shares memory with another.
define internal i1 @any_overlap(ptr %buffers, i64 %count, ptr %pointers) {
entry:
  br label %next
next:
  %previous = phi i64 [ -1, %entry ], [ %i, %check ], [ %i, %next_other ]
  %i = add i64 %previous, 1
  %more = icmp slt i64 %i, %count
  br i1 %more, label %check, label %done
check:
  %flags.at = getelementptr %buffer, ptr %buffers, i64 %i, i32 4
  %bytes.at = getelementptr %buffer, ptr %buffers, i64 %i, i32 3
  %start.at = getelementptr ptr, ptr %pointers, i64 %i
  %flags = load i64, ptr %flags.at
  %bytes = load i64, ptr %bytes.at
  %start = load ptr, ptr %start.at
  %end = getelementptr i8, ptr %start, i64 %bytes
  %writeable = and i64 %flags, 1024
  %written = icmp ne i64 %writeable, 0
  %occupied = icmp ne i64 %bytes, 0
  %matters = and i1 %written, %occupied
  br i1 %matters, label %next_other, label %next
next_other:
  %j = phi i64 [ 0, %check ], [ %following, %compare ]
  %more_others = icmp slt i64 %j, %count
  br i1 %more_others, label %compare, label %next
compare:
  %other_bytes.at = getelementptr %buffer, ptr %buffers, i64 %j, i32 3
  %other_start.at = getelementptr ptr, ptr %pointers, i64 %j
  %other_bytes = load i64, ptr %other_bytes.at
  %other_start = load ptr, ptr %other_start.at
  %other_end = getelementptr i8, ptr %other_start, i64 %other_bytes
  %starts_before = icmp ult ptr %other_start, %end
  %ends_after = icmp ugt ptr %other_end, %start
  %other_occupied = icmp ne i64 %other_bytes, 0
  %another = icmp ne i64 %j, %i
  %meets = and i1 %starts_before, %ends_after
  %counts = and i1 %another, %other_occupied
  %overlaps = and i1 %meets, %counts
  %following = add i64 %j, 1
  br i1 %overlaps, label %done, label %next_other
done:
  ret i1 %more
}

; A new reference to the array for a result, or null with an exception set.
define internal ptr @new_result(ptr %buffer, ptr %objects) {
entry:
  %donor = call i64 @field(ptr %buffer, i32 5)
  %is_donated = icmp sge i64 %donor, 0
  br i1 %is_donated, label %donated, label %fresh
donated:
  %argument.at = getelementptr ptr, ptr %objects, i64 %donor
  %argument = load ptr, ptr %argument.at
  call void @Py_IncRef(ptr %argument)
  ret ptr %argument
fresh:
  %maker.at = getelementptr %buffer, ptr %buffer, i32 0, i32 6
  %maker = load ptr, ptr %maker.at
  %is_small = icmp eq ptr %maker, null
  br i1 %is_small, label %small, label %large
large:
  %made = call ptr @PyObject_CallNoArgs(ptr %maker)
  ret ptr %made
small:
  %dtype = load ptr, ptr %buffer
  %rank.word = call i64 @field(ptr %buffer, i32 1)
  %rank = trunc i64 %rank.word to i32
  %shape.at = getelementptr %buffer, ptr %buffer, i32 0, i32 2
  %shape = load ptr, ptr %shape.at
  %ndarray = load ptr, ptr @stepwell_ndarray
  %new_array = load ptr, ptr @stepwell_new_array
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr %new_array(ptr %ndarray, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  ret ptr %array
}

; A tuple of the results, whose addresses go in `pointers`; or null with an exception set.
define internal ptr @new_results(ptr %objects, ptr %buffers, i64 %count, ptr %pointers) {
entry:
  %tuple = call ptr @PyTuple_New(i64 %count)
  %no_tuple = icmp eq ptr %tuple, null
  br i1 %no_tuple, label %done, label %next
next:
  %i = phi i64 [ 0, %entry ], [ %following, %keep ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %make, label %done
make:
  %buffer = getelementptr %buffer, ptr %buffers, i64 %i
  %array = call ptr @new_result(ptr %buffer, ptr %objects)
  %no_array = icmp eq ptr %array, null
  br i1 %no_array, label %fail, label %keep
keep:
  %items = call ptr @items_of(ptr %tuple)
  %item.at = getelementptr ptr, ptr %items, i64 %i
  store ptr %array, ptr %item.at
  %data = call ptr @data_of(ptr %array)
  %pointer.at = getelementptr ptr, ptr %pointers, i64 %i
  store ptr %data, ptr %pointer.at
  %following = add i64 %i, 1
  br label %next
fail:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
done:
  ret ptr %tuple
}

define internal ptr @items_of(ptr %tuple) {
  %header = load i64, ptr @stepwell_tuple_header
  %items = getelementptr i8, ptr %tuple, i64 %header
  ret ptr %items
}

; Run the entry in a free workspace, which is linked to the next through the word before it. Returns the status.
define internal i32 @run(ptr %signature, ptr %pointers, ptr %call, ptr %cancel) {
entry:
  %head.at = getelementptr %signature, ptr %signature, i32 0, i32 3
  %head = load ptr, ptr %head.at
  %workspace = load ptr, ptr %head
  %none = icmp eq ptr %workspace, null
  br i1 %none, label %no_workspace, label %go
go:
  %link.at = getelementptr ptr, ptr %workspace, i32 -1
  %link = load ptr, ptr %link.at
  store ptr %link, ptr %head
  %template = getelementptr %signature, ptr %signature, i32 0, i32 4
  call void @llvm.memcpy.p0.p0.i64(ptr %call, ptr %template, i64 80, i1 false)
  store ptr %workspace, ptr %call
  %cancel.at = getelementptr %call, ptr %call, i32 0, i32 4
  store ptr %cancel, ptr %cancel.at
  %resume.at = getelementptr %call, ptr %call, i32 0, i32 8
  store ptr @resume, ptr %resume.at
  %function = load ptr, ptr %signature
  %thread = call ptr @PyEval_SaveThread()
  %thread.at = getelementptr %running, ptr %call, i32 0, i32 1
  store ptr %thread, ptr %thread.at
  %status = call i32 %function(ptr %pointers, ptr %call)
  call void @PyEval_RestoreThread(ptr %thread)
  %first = load ptr, ptr %head
  store ptr %first, ptr %link.at
  store ptr %workspace, ptr %head
  ret i32 %status
no_workspace:
  ret i32 -2
}

define internal ptr @call(ptr %self, ptr %parameters, i64 %parameter_count) {
entry:
  %running = alloca %running
  %table = load ptr, ptr %parameters
  %signature = call ptr @data_of(ptr %table)
  %tuple.at = getelementptr ptr, ptr %parameters, i32 1
  %tuple = load ptr, ptr %tuple.at
  %given = call i64 @field(ptr %tuple, i32 2)
  %objects = call ptr @items_of(ptr %tuple)
  %arguments = call i64 @field(ptr %signature, i32 1)
  %results = call i64 @field(ptr %signature, i32 2)
  %buffers = getelementptr %signature, ptr %signature, i32 0, i32 6
  %total = add i64 %arguments, %results
  %pointers = alloca ptr, i64 %total
  %right_count = icmp eq i64 %given, %arguments
  br i1 %right_count, label %take, label %code
take:
  %all_fit = call i1 @take_arguments(ptr %objects, ptr %buffers, i64 %arguments, ptr %pointers)
  br i1 %all_fit, label %compare, label %code
compare:
  %overlap = call i1 @any_overlap(ptr %buffers, i64 %arguments, ptr %pointers)
  br i1 %overlap, label %code, label %allocate
allocate:
  %result_buffers = getelementptr %buffer, ptr %buffers, i64 %arguments
  %result_pointers = getelementptr ptr, ptr %pointers, i64 %arguments
  %made = call ptr @new_results(ptr %objects, ptr %result_buffers, i64 %results, ptr %result_pointers)
  %no_memory = icmp eq ptr %made, null
  br i1 %no_memory, label %raise, label %arm
arm:
  %polling.at = getelementptr %signature, ptr %signature, i32 0, i32 5
  %polling = load i64, ptr %polling.at
  %cancel = call ptr @listen(ptr %running, i64 %polling)
  %signalled = call i32 @PyErr_CheckSignals()   ; for a signal from before the flag could be set
  %quiet = icmp eq i32 %signalled, 0
  br i1 %quiet, label %go, label %disarm
go:
  %outcome = call i32 @run(ptr %signature, ptr %pointers, ptr %running, ptr %cancel)
  br label %disarm
disarm:
  %status = phi i32 [ 1, %arm ], [ %outcome, %go ]   ; CANCELLED
  call i1 @stop_listening(ptr %running, ptr %cancel)
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %succeeded, label %failed
succeeded:
  %single = icmp eq i64 %results, 1
  br i1 %single, label %unwrap, label %several
several:
  ret ptr %made
unwrap:
  %items = call ptr @items_of(ptr %made)
  %only = load ptr, ptr %items
  call void @Py_IncRef(ptr %only)
  call void @Py_DecRef(ptr %made)
  ret ptr %only
failed:
  %exception = call ptr @PyErr_Occurred()   ; that of a signal's handler
  %has_none = icmp eq ptr %exception, null
  br i1 %has_none, label %stopped, label %raise
stopped:
  call void @Py_DecRef(ptr %made)
  br label %code
code:
  %reason = phi i32 [ -1, %entry ], [ -1, %take ], [ -1, %compare ], [ %status, %stopped ]
  %wide = sext i32 %reason to i64
  %number = call ptr @PyLong_FromLong(i64 %wide)
  ret ptr %number
raise:
  call void @Py_DecRef(ptr %made)
  ret ptr null
}
