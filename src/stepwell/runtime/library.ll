; What a C library adds to a program's entries and to pool.ll. api/library/write.py fills in the words that start with a dollar sign.

; A context is five pointers, as the header declares it: workspace, pool, cancel, weights and state.

@library.blob = external hidden constant i8
declare hidden void @stepwell_pool_run(ptr, ptr, ptr, i64)
declare hidden ptr @stepwell_pool_create(i32)
declare hidden void @stepwell_pool_destroy(ptr)

define ptr @${name}_pool_create(i32 %threads) {
  %pool = tail call ptr @stepwell_pool_create(i32 %threads)
  ret ptr %pool
}

define void @${name}_pool_destroy(ptr %pool) {
  tail call void @stepwell_pool_destroy(ptr %pool)
  ret void
}

@library.never = private constant i32 0

define internal ptr @library.field(ptr %context, i32 %number) {
  %at = getelementptr ptr, ptr %context, i32 %number
  %field = load ptr, ptr %at
  ret ptr %field
}

define internal ptr @library.aligned(ptr %memory) {
  %beyond = getelementptr i8, ptr %memory, i64 63
  %aligned = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  ret ptr %aligned
}

; The weights, or null if the context does not have this program's. They come after 64 bytes that identify them.
define internal ptr @library.weights(ptr %context) {
entry:
  %given = call ptr @library.field(ptr %context, i32 3)
  %file = select i1 $embedded, ptr @library.blob, ptr %given
  %aligned = call ptr @library.aligned(ptr %file)
  %is_aligned = icmp eq ptr %aligned, %file
  %is_present = icmp ne ptr %file, null
  %readable = and i1 %is_aligned, %is_present
  br i1 %readable, label %compare, label %wrong
compare:
  %found = load i128, ptr %file
  %expected = load i128, ptr @library.blob
  %same = icmp eq i128 %found, %expected
  br i1 %same, label %right, label %wrong
right:
  %weights = getelementptr i8, ptr %file, i64 64
  ret ptr %weights
wrong:
  ret ptr null
}

; `call.resume`: a call that is cancelled never goes on.
define internal i32 @library.stop(ptr %call) {
  ret i32 0
}

; Make the `struct call` of abi.py from a context, and call a function that takes it.
define internal i32 @library.call(ptr %function, ptr %buffers, ptr %context, ptr %sizes) {
entry:
  %call = alloca [10 x ptr]
  %no_context = icmp eq ptr %context, null
  br i1 %no_context, label %refuse, label %check
check:
  %workspace.given = call ptr @library.field(ptr %context, i32 0)
  %pool = call ptr @library.field(ptr %context, i32 1)
  %cancel.given = call ptr @library.field(ptr %context, i32 2)
  %state.given = call ptr @library.field(ptr %context, i32 4)
  %weights = call ptr @library.weights(ptr %context)
  %no_workspace = icmp eq ptr %workspace.given, null
  %no_weights = icmp eq ptr %weights, null
  %no_state = icmp eq ptr %state.given, null
  %lacks_state = and i1 %no_state, $has_state
  %lacks_memory = or i1 %no_workspace, %no_weights
  %incomplete = or i1 %lacks_memory, %lacks_state
  br i1 %incomplete, label %refuse, label %go
go:
  %workspace = call ptr @library.aligned(ptr %workspace.given)
  %state = call ptr @library.aligned(ptr %state.given)
  %no_cancel = icmp eq ptr %cancel.given, null
  %cancel = select i1 %no_cancel, ptr @library.never, ptr %cancel.given
  %no_pool = icmp eq ptr %pool, null
  %parallel = select i1 %no_pool, ptr null, ptr @stepwell_pool_run
  %call.0 = insertvalue [10 x ptr] zeroinitializer, ptr %workspace, 0
  %call.1 = insertvalue [10 x ptr] %call.0, ptr %weights, 1
  %call.2 = insertvalue [10 x ptr] %call.1, ptr %state, 2
  %call.3 = insertvalue [10 x ptr] %call.2, ptr @library.externs, 3
  %call.4 = insertvalue [10 x ptr] %call.3, ptr %cancel, 4
  %call.5 = insertvalue [10 x ptr] %call.4, ptr %parallel, 5
  %call.6 = insertvalue [10 x ptr] %call.5, ptr %pool, 6
  %call.8 = insertvalue [10 x ptr] %call.6, ptr @library.stop, 8
  %call.9 = insertvalue [10 x ptr] %call.8, ptr %sizes, 9
  store [10 x ptr] %call.9, ptr %call
  %status = call i32 %function(ptr %buffers, ptr %call)
  ret i32 %status
refuse:
  ret i32 $bad_context
}

; An entry that gives the globals their first values, which follow the weights but for the zeros at their end.
define internal i32 @library.initialize(ptr %buffers, ptr %call) {
  %weights = call ptr @library.field(ptr %call, i32 1)
  %state = call ptr @library.field(ptr %call, i32 2)
  %initial = getelementptr i8, ptr %weights, i64 $weights_bytes
  call void @llvm.memset.p0.i64(ptr %state, i8 0, i64 $state_bytes, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr %state, ptr %initial, i64 $initial_bytes, i1 false)
  ret i32 0
}

; The messages start with that for bad sizes, and end with one for any status that has none.
define ptr @${name}_error(i32 %status) {
  %number = sub i32 %status, $bad_sizes
  %known = call i32 @llvm.umin.i32(i32 %number, i32 $last_message)
  %message = call ptr @library.field(ptr @library.messages, i32 %known)
  ret ptr %message
}
