; The handler through which XLA calls a compiled function: `XLA_FFI_Error *handler(XLA_FFI_CallFrame *)`.
;
; XLA calls it without the GIL, from any number of threads at once. The structs are those of xla/ffi/api/c_api.h, in
; version 0.3. Each starts with its size and an extension, and later versions only add fields at the end.
;
; ffi.py adds `%call`, the `struct call` of abi.py, and this architecture's `@keep_subnormals` and `@restore_mode`.

%list = type { i64, ptr, i64, ptr, ptr }                  ; XLA_FFI_Args and _Rets. 2: how many, 4: the buffers
%attributes = type { i64, ptr, i64, ptr, ptr, ptr }       ; XLA_FFI_Attrs. 2: how many, 5: their values
%frame = type { i64, ptr, ptr, ptr, i32, %list, %list, %attributes }  ; 1: the extension, 2: XLA's functions
%buffer = type { i64, ptr, i32, ptr }                     ; XLA_FFI_Buffer. 3: the data
%array = type { i32, i64, ptr }                           ; XLA_FFI_Array. 2: the data
%extension = type { i64, i32, ptr, ptr }                  ; XLA_FFI_Metadata_Extension. 1: its kind, 3: the metadata
%metadata = type { i64, { i64, ptr, i32, i32 }, i32 }     ; XLA_FFI_Metadata. 1: the version, 2: traits

%ticket = type {
  i64, ; 0: the process that issued it
  ptr, ; 1: a record
  i64  ; 2: the serial number that the record had then
}

%record = type {
  i64,  ; 0: the serial number, or 0 while the record is not in use
  ptr,  ; 1: the entry
  i64,  ; 2: the bytes of workspace that it needs
  %call ; 3: all but the workspace and the cancel flag
}

%block = type {
  ptr,      ; 0: the next free block
  i64,      ; 1: the bytes of its workspace
  [6 x i64],
  [0 x i8]  ; 3: the workspace
}

@stepwell_process = global i64 0    ; a random number
@stepwell_fail = global ptr null    ; `XLA_FFI_Error *fail(XLA_FFI_Api *, int64_t serial, int32_t status)`

@never_cancelled = internal constant i32 0
@free_blocks = internal global ptr null                           ; All programs share them.
@blocks_lock = internal global [8 x i64] zeroinitializer          ; pthread_mutex_t

declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare ptr @aligned_alloc(i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare void @free(ptr)

; A new block, or null. From 512 KiB on, it asks for huge pages.
define internal ptr @new_block(i64 %bytes) {
entry:
  %is_large = icmp uge i64 %bytes, 524288
  %alignment = select i1 %is_large, i64 2097152, i64 64
  %with_header = add i64 %bytes, 63
  %padded = add i64 %with_header, %alignment
  %mask = sub i64 0, %alignment
  %size = and i64 %padded, %mask
  %block = call ptr @aligned_alloc(i64 %alignment, i64 %size)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %done, label %allocated
allocated:
  br i1 %is_large, label %advise, label %label
advise:
  call i32 @madvise(ptr %block, i64 %size, i32 14)   ; MADV_HUGEPAGE
  br label %label
label:
  %room = sub i64 %size, 64
  %room.at = getelementptr %block, ptr %block, i32 0, i32 1
  store i64 %room, ptr %room.at
  br label %done
done:
  ret ptr %block
}

; Take the first free block off the list. It is null if there is none.
define internal ptr @pop_block() {
entry:
  call i32 @pthread_mutex_lock(ptr @blocks_lock)
  %block = load ptr, ptr @free_blocks
  %none = icmp eq ptr %block, null
  br i1 %none, label %done, label %unlink
unlink:
  %next = load ptr, ptr %block
  store ptr %next, ptr @free_blocks
  br label %done
done:
  call i32 @pthread_mutex_unlock(ptr @blocks_lock)
  ret ptr %block
}

define internal void @push_block(ptr %block) {
  call i32 @pthread_mutex_lock(ptr @blocks_lock)
  %next = load ptr, ptr @free_blocks
  store ptr %next, ptr %block
  store ptr %block, ptr @free_blocks
  call i32 @pthread_mutex_unlock(ptr @blocks_lock)
  ret void
}

; A block for one call, or null. A free one that is too small is replaced, so there is at most one for each caller.
define internal ptr @take_block(i64 %bytes) {
entry:
  %block = call ptr @pop_block()
  %none = icmp eq ptr %block, null
  br i1 %none, label %replace, label %measure
measure:
  %room.at = getelementptr %block, ptr %block, i32 0, i32 1
  %room = load i64, ptr %room.at
  %fits = icmp uge i64 %room, %bytes
  br i1 %fits, label %reuse, label %replace
reuse:
  ret ptr %block
replace:
  call void @free(ptr %block)
  %new = call ptr @new_block(i64 %bytes)
  ret ptr %new
}

define void @stepwell_free_workspaces() {
entry:
  br label %next
next:
  %block = call ptr @pop_block()
  call void @free(ptr %block)
  %none = icmp eq ptr %block, null
  br i1 %none, label %done, label %next
done:
  ret void
}

define internal i64 @length(ptr %list) {
  %count.at = getelementptr %list, ptr %list, i32 0, i32 2
  %count = load i64, ptr %count.at
  ret i64 %count
}

; Put the address of each buffer's data in `pointers`.
define internal void @gather(ptr %list, ptr %pointers) {
entry:
  %count = call i64 @length(ptr %list)
  %buffers.at = getelementptr %list, ptr %list, i32 0, i32 4
  %buffers = load ptr, ptr %buffers.at
  br label %next
next:
  %i = phi i64 [ 0, %entry ], [ %following, %take ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %take, label %done
take:
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %i
  %buffer = load ptr, ptr %buffer.at
  %data.at = getelementptr %buffer, ptr %buffer, i32 0, i32 3
  %data = load ptr, ptr %data.at
  %pointer.at = getelementptr ptr, ptr %pointers, i64 %i
  store ptr %data, ptr %pointer.at
  %following = add i64 %i, 1
  br label %next
done:
  ret void
}

; Run a record's entry on a frame's buffers. Returns its status, or NO_MEMORY (-2).
define internal i32 @run(ptr %record, ptr %frame) {
entry:
  %call = alloca %call
  %arguments = getelementptr %frame, ptr %frame, i32 0, i32 5
  %results = getelementptr %frame, ptr %frame, i32 0, i32 6
  %argument_count = call i64 @length(ptr %arguments)
  %result_count = call i64 @length(ptr %results)
  %total = add i64 %argument_count, %result_count
  %pointers = alloca ptr, i64 %total
  %result_pointers = getelementptr ptr, ptr %pointers, i64 %argument_count
  call void @gather(ptr %arguments, ptr %pointers)
  call void @gather(ptr %results, ptr %result_pointers)
  %bytes.at = getelementptr %record, ptr %record, i32 0, i32 2
  %bytes = load i64, ptr %bytes.at
  %block = call ptr @take_block(i64 %bytes)
  %none = icmp eq ptr %block, null
  br i1 %none, label %no_memory, label %go
go:
  %template = getelementptr %record, ptr %record, i32 0, i32 3
  %fields = load %call, ptr %template
  store %call %fields, ptr %call
  %workspace = getelementptr %block, ptr %block, i32 0, i32 3
  store ptr %workspace, ptr %call
  %cancel.at = getelementptr %call, ptr %call, i32 0, i32 4
  store ptr @never_cancelled, ptr %cancel.at
  %function.at = getelementptr %record, ptr %record, i32 0, i32 1
  %function = load ptr, ptr %function.at
  ; XLA flushes subnormals to zero on this thread. The pool's workers do not, and they inherit its mode if they start now.
  %mode = call i64 @keep_subnormals()
  %status = call i32 %function(ptr %pointers, ptr %call)
  call void @restore_mode(i64 %mode)
  call void @push_block(ptr %block)
  ret i32 %status
no_memory:
  ret i32 -2
}

; The record that a ticket stands for. It is null if the ticket is another process's, or its program has gone.
define internal ptr @redeem(ptr %ticket) {
entry:
  %issuer = load i64, ptr %ticket
  %process = load i64, ptr @stepwell_process
  %is_ours = icmp eq i64 %issuer, %process
  br i1 %is_ours, label %look, label %foreign
look:
  %record.at = getelementptr %ticket, ptr %ticket, i32 0, i32 1
  %serial.at = getelementptr %ticket, ptr %ticket, i32 0, i32 2
  %record = load ptr, ptr %record.at
  %serial = load i64, ptr %serial.at
  %current = load i64, ptr %record
  %is_loaded = icmp eq i64 %current, %serial
  %found = select i1 %is_loaded, ptr %record, ptr null
  ret ptr %found
foreign:
  ret ptr null
}

; A frame with the metadata extension only asks which version of the interface the handler was written for.
define internal i1 @answer_query(ptr %frame) {
entry:
  %extension.at = getelementptr %frame, ptr %frame, i32 0, i32 1
  %extension = load ptr, ptr %extension.at
  %none = icmp eq ptr %extension, null
  br i1 %none, label %no, label %look
look:
  %kind.at = getelementptr %extension, ptr %extension, i32 0, i32 1
  %kind = load i32, ptr %kind.at
  %is_query = icmp eq i32 %kind, 1
  br i1 %is_query, label %answer, label %no
answer:
  %metadata.at = getelementptr %extension, ptr %extension, i32 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  %version.at = getelementptr %metadata, ptr %metadata, i32 0, i32 1
  %traits.at = getelementptr %metadata, ptr %metadata, i32 0, i32 2
  store { i64, ptr, i32, i32 } { i64 24, ptr null, i32 0, i32 3 }, ptr %version.at
  store i32 0, ptr %traits.at
  ret i1 true
no:
  ret i1 false
}

; The call has one attribute: an array that holds a ticket.
define ptr @stepwell_handler(ptr %frame) {
entry:
  %was_query = call i1 @answer_query(ptr %frame)
  br i1 %was_query, label %succeeded, label %find
find:
  %values.at = getelementptr %frame, ptr %frame, i32 0, i32 7, i32 5
  %values = load ptr, ptr %values.at
  %array = load ptr, ptr %values
  %ticket.at = getelementptr %array, ptr %array, i32 0, i32 2
  %ticket = load ptr, ptr %ticket.at
  %record = call ptr @redeem(ptr %ticket)
  %unknown = icmp eq ptr %record, null
  br i1 %unknown, label %failed, label %go
go:
  %own_serial = load i64, ptr %record
  %outcome = call i32 @run(ptr %record, ptr %frame)
  %ok = icmp eq i32 %outcome, 0
  br i1 %ok, label %succeeded, label %failed
succeeded:
  ret ptr null
failed:
  %serial = phi i64 [ 0, %find ], [ %own_serial, %go ]
  %status = phi i32 [ -1, %find ], [ %outcome, %go ]   ; NOT_LOADED
  %api.at = getelementptr %frame, ptr %frame, i32 0, i32 2
  %api = load ptr, ptr %api.at
  %fail = load ptr, ptr @stepwell_fail
  %error = call ptr %fail(ptr %api, i64 %serial, i32 %status)
  ret ptr %error
}
