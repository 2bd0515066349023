; A stand-in for the thread pool, which runs a job's tasks one after another and times each. cores.py reads its log.
;
; For each job the log has: the number of tasks, the time of entry, the time of exit, a copy of the kernels' timers,
; and each task's nanoseconds.

%recorder = type {
  ptr,  ; 0: the end of the log
  ptr,  ; 1: the kernels' timers
  i64,  ; 2: their bytes
  ptr,  ; 3: zeros. Reading them empties the core's own caches.
  i64,  ; 4: their bytes
  i64   ; 5: the number of cores. The caches are emptied where each one's share would start.
}

declare i32 @clock_gettime(i32, ptr)
declare ptr @memchr(ptr, i32, i64) nobuiltin

define internal i64 @now() {
  %time = alloca { i64, i64 }
  call i32 @clock_gettime(i32 1, ptr %time)
  %both = load { i64, i64 }, ptr %time
  %seconds = extractvalue { i64, i64 } %both, 0
  %part = extractvalue { i64, i64 } %both, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %part
  ret i64 %now
}

define void @record(ptr %recorder, ptr %task, ptr %closure, i64 %count) {
entry:
  %entered = call i64 @now()
  %fields = load %recorder, ptr %recorder
  %log = extractvalue %recorder %fields, 0
  %timers = extractvalue %recorder %fields, 1
  %timer_bytes = extractvalue %recorder %fields, 2
  %zeros = extractvalue %recorder %fields, 3
  %zero_bytes = extractvalue %recorder %fields, 4
  %cores = extractvalue %recorder %fields, 5
  %entered.at = getelementptr i64, ptr %log, i64 1
  %left.at = getelementptr i64, ptr %log, i64 2
  %copy = getelementptr i64, ptr %log, i64 3
  %times = getelementptr i8, ptr %copy, i64 %timer_bytes
  store i64 %count, ptr %log
  store i64 %entered, ptr %entered.at
  call void @llvm.memcpy.p0.p0.i64(ptr %copy, ptr %timers, i64 %timer_bytes, i1 false)
  br label %next
next:
  %index = phi i64 [ 0, %entry ], [ %following, %run ]
  %last_core = phi i64 [ -1, %entry ], [ %core, %run ]
  %time.at = getelementptr i64, ptr %times, i64 %index
  %more = icmp slt i64 %index, %count
  br i1 %more, label %place, label %done
place:
  %scaled = mul i64 %index, %cores
  %core = udiv i64 %scaled, %count
  %is_warm = icmp eq i64 %core, %last_core
  br i1 %is_warm, label %run, label %empty
empty:
  call ptr @memchr(ptr %zeros, i32 1, i64 %zero_bytes)
  call i64 @now()   ; The clock's own code is then in the cache again.
  br label %run
run:
  %start = call i64 @now()
  call void %task(ptr %closure, i64 %index)
  %end = call i64 @now()
  %time = sub i64 %end, %start
  store i64 %time, ptr %time.at
  %following = add i64 %index, 1
  br label %next
done:
  store ptr %time.at, ptr %recorder
  %left = call i64 @now()
  store i64 %left, ptr %left.at
  ret void
}
