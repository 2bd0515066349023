; Gives Python's signal handlers their turn during a call that has loops.
;
; When a signal that Python handles arrives, CPython writes its number, as one byte, to the "wakeup" file. During a call
; on the main thread that file is the log: a file in memory, mapped so that its first bytes are the cancel flag. The next
; turn of a loop sees the flag and calls `@resume`, which runs the handlers. The call goes on unless one raises.

@stepwell_main_thread = global i64 0
@stepwell_log_file = global i64 0
@stepwell_log = global ptr null         ; its first 4096 bytes
@stepwell_set_wakeup_fd = global ptr null   ; signal.set_wakeup_fd, as Python 3.11 does not export its C function
@one_int = private constant [2 x i8] c"i\00"
@never = internal constant i32 0
@interrupted = internal global i32 0
@next_handler = internal global ptr null

declare i32 @PyErr_CheckSignals()
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare i64 @PyLong_AsLong(ptr)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare i64 @PyThread_get_thread_ident()
declare i64 @lseek(i32, i64, i32)
declare i64 @write(i32, ptr, i64)
declare ptr @memchr(ptr, i32, i64)
declare i32 @sigaction(i32, ptr, ptr)

; Returns the previous wakeup file, or -1 if Python refuses. An exception that is under way is kept.
define internal i32 @set_wakeup_file(i32 %file) {
  %type.at = alloca ptr
  %value.at = alloca ptr
  %traceback.at = alloca ptr
  call void @PyErr_Fetch(ptr %type.at, ptr %value.at, ptr %traceback.at)
  %function = load ptr, ptr @stepwell_set_wakeup_fd
  %number = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %function, ptr @one_int, i32 %file)
  %wide = call i64 @PyLong_AsLong(ptr %number)
  call void @Py_DecRef(ptr %number)
  %type = load ptr, ptr %type.at
  %value = load ptr, ptr %value.at
  %traceback = load ptr, ptr %traceback.at
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  %previous = trunc i64 %wide to i32
  ret i32 %previous
}

; Choose the cancel flag of a call that is about to start. Python's handlers run on the main thread alone.
; `polling` is 0 for an entry that never looks at the flag, 1 for one that stops at it, and 2 for one that can resume.
define internal ptr @listen(ptr %running, i64 %polling) {
entry:
  %thread = call i64 @PyThread_get_thread_ident()
  %main_thread = load i64, ptr @stepwell_main_thread
  %is_main = icmp eq i64 %thread, %main_thread
  %way = select i1 %is_main, i64 %polling, i64 0
  switch i64 %way, label %deaf [i64 1, label %ctrl_c  i64 2, label %all]
all:
  %file = load i32, ptr @stepwell_log_file
  %previous = call i32 @set_wakeup_file(i32 %file)
  %previous.at = getelementptr %running, ptr %running, i32 0, i32 2
  store i32 %previous, ptr %previous.at
  %log = load ptr, ptr @stepwell_log
  ret ptr %log
ctrl_c:
  call void @listen_for_ctrl_c()
  ret ptr @interrupted
deaf:
  ret ptr @never
}

; Put the previous wakeup file back, and move the log's bytes to it. Returns whether one of them was Ctrl-C.
define internal i1 @stop_listening(ptr %running, ptr %flag) {
entry:
  %is_deaf = icmp eq ptr %flag, @never
  %is_ctrl_c = icmp eq ptr %flag, @interrupted
  %has_no_log = or i1 %is_deaf, %is_ctrl_c
  br i1 %has_no_log, label %quiet, label %restore
restore:
  %previous.at = getelementptr %running, ptr %running, i32 0, i32 2
  %previous = load i32, ptr %previous.at
  call i32 @set_wakeup_file(i32 %previous)
  %first = load volatile i32, ptr %flag
  %is_empty = icmp eq i32 %first, 0
  br i1 %is_empty, label %quiet, label %move
move:
  %file = load i32, ptr @stepwell_log_file
  %written = call i64 @lseek(i32 %file, i64 0, i32 1)   ; SEEK_CUR
  %count = call i64 @llvm.umin.i64(i64 %written, i64 4096)
  call i64 @write(i32 %previous, ptr %flag, i64 %count)
  %found = call ptr @memchr(ptr %flag, i32 2, i64 %count)   ; SIGINT
  store volatile i32 0, ptr %flag
  call i64 @lseek(i32 %file, i64 0, i32 0)   ; SEEK_SET
  %has_ctrl_c = icmp ne ptr %found, null
  ret i1 %has_ctrl_c
quiet:
  ret i1 false
}

; `call.resume`. Ctrl-C always stops the call, and its handler runs afterwards.
define internal i32 @resume(ptr %running) {
entry:
  %flag.at = getelementptr %call, ptr %running, i32 0, i32 4
  %flag = load ptr, ptr %flag.at
  %thread.at = getelementptr %running, ptr %running, i32 0, i32 1
  %thread = load ptr, ptr %thread.at
  call void @PyEval_RestoreThread(ptr %thread)
  %has_ctrl_c = call i1 @stop_listening(ptr %running, ptr %flag)
  br i1 %has_ctrl_c, label %again, label %handle
handle:
  %raised = call i32 @PyErr_CheckSignals()
  %returned = icmp eq i32 %raised, 0
  br label %again
again:
  %so_far = phi i1 [ false, %entry ], [ %returned, %handle ]
  call ptr @listen(ptr %running, i64 2)
  br i1 %so_far, label %catch_up, label %done
catch_up:
  %raised_late = call i32 @PyErr_CheckSignals()   ; for a signal that came while the log was not in place
  %returned_late = icmp eq i32 %raised_late, 0
  br label %done
done:
  %goes_on = phi i1 [ false, %again ], [ %returned_late, %catch_up ]
  call ptr @PyEval_SaveThread()
  %answer = zext i1 %goes_on to i32
  ret i32 %answer
}

define internal void @on_interrupt(i32 %signal, ptr %information, ptr %context) {
  store atomic i32 1, ptr @interrupted monotonic, align 4
  %next = load atomic ptr, ptr @next_handler monotonic, align 8
  call void %next(i32 %signal, ptr %information, ptr %context)
  ret void
}

; The code of an older saved module cannot resume, so no signal but Ctrl-C may set its flag. Our handler goes in front
; of Python's, again after each `signal.signal`.
define internal void @listen_for_ctrl_c() {
entry:
  %action = alloca [32 x ptr]   ; struct sigaction, which starts with the handler
  store atomic i32 0, ptr @interrupted monotonic, align 4
  call i32 @sigaction(i32 2, ptr null, ptr %action)
  %handler = load ptr, ptr %action
  %is_function = icmp ugt ptr %handler, inttoptr (i64 1 to ptr)   ; neither SIG_DFL nor SIG_IGN
  %is_foreign = icmp ne ptr %handler, @on_interrupt
  %known = load ptr, ptr @next_handler
  %is_first = icmp eq ptr %known, null
  %is_known = icmp eq ptr %known, %handler
  %cannot_be_chained_to_ours = or i1 %is_first, %is_known
  %is_candidate = and i1 %is_function, %is_foreign
  %install = and i1 %is_candidate, %cannot_be_chained_to_ours
  br i1 %install, label %chain, label %done
chain:
  store atomic ptr %handler, ptr @next_handler seq_cst, align 8
  store ptr @on_interrupt, ptr %action
  call i32 @sigaction(i32 2, ptr %action, ptr null)
  br label %done
done:
  ret void
}
