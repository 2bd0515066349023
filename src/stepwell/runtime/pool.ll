; The thread pool behind `call.parallel` (see abi.py). It is linked into Python processes and into C libraries alike.
;
; A job is `count` tasks. Each thread has a slot that holds a range of task indices, the same range from job to job, so
; that its data stays in its cache. A thread takes tasks from the front of its own range, and then from the back of the
; others'. The caller is thread 0. It waits for tasks to finish and never for a worker to arrive, so a worker that is
; asleep, descheduled, or lost to fork() only leaves more for the rest.
;
; `@pool.relax`, the processor's hint for a spin loop, is appended for each architecture.

%slot = type {
  i64,        ; 0: the unclaimed tasks [next, end), as next | end << 32
  ptr,        ; 1: the task. It and the closure are read only after a claim, when the job cannot end.
  ptr,        ; 2: the closure
  i32,        ; 3: whether the worker sleeps, or is about to
  i32,        ; 4: the slot's number
  ptr,        ; 5: the pool
  i64,        ; 6: pthread_t, or 0
  [10 x i64],
  [8 x i64],  ; 8: pthread_mutex_t
  [8 x i64]   ; 9: pthread_cond_t
}

%pool = type {
  i32,        ; 0: whether a caller is using the pool
  i32,        ; 1: threads, the caller included
  i32,        ; 2: the process that started the workers, or 0
  i32,        ; 3: whether the workers should exit
  [14 x i64],
  i64,        ; 5: tasks that workers have finished, ever. It has a cache line to itself.
  [15 x i64],
  i64,        ; 7: tasks that callers have left to workers, ever
  [15 x i64],
  [0 x %slot] ; 9
}

; These must not be weak: a static link takes nothing from an archive for a weak reference.
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare ptr @memset(ptr, i32, i64)
declare i32 @getpid()
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)

define internal ptr @pool.slot_at(ptr %pool, i32 %number) {
  %slot = getelementptr %pool, ptr %pool, i32 0, i32 9, i32 %number
  ret ptr %slot
}

; Run tasks from one end of a slot until it is empty. Returns how many.
define internal i64 @pool.drain(ptr %slot, i1 %from_front) {
entry:
  %task.at = getelementptr %slot, ptr %slot, i32 0, i32 1
  %closure.at = getelementptr %slot, ptr %slot, i32 0, i32 2
  %step = select i1 %from_front, i64 1, i64 -4294967296
  br label %look
look:
  %ran = phi i64 [ 0, %entry ], [ %ran, %claim ], [ %ran.more, %run ]
  %range = load atomic i64, ptr %slot monotonic, align 8
  %next = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %next, %end
  br i1 %any, label %claim, label %empty
claim:
  %rest = add i64 %range, %step
  %outcome = cmpxchg weak ptr %slot, i64 %range, i64 %rest acquire monotonic
  %won = extractvalue { i64, i1 } %outcome, 1
  br i1 %won, label %run, label %look
run:
  %last = sub i64 %end, 1
  %index = select i1 %from_front, i64 %next, i64 %last
  %task = load ptr, ptr %task.at
  %closure = load ptr, ptr %closure.at
  call void %task(ptr %closure, i64 %index)
  %ran.more = add i64 %ran, 1
  br label %look
empty:
  ret i64 %ran
}

define internal i1 @pool.has_tasks(ptr %slot) {
  %range = load atomic i64, ptr %slot seq_cst, align 8
  %next = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %next, %end
  ret i1 %any
}

define internal i64 @pool.nanoseconds() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 0, ptr %time)
  %part.at = getelementptr i64, ptr %time, i32 1
  %seconds = load i64, ptr %time
  %part = load i64, ptr %part.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %part
  ret i64 %now
}

; Watch a slot for 200 microseconds, giving way now and then in case there are more threads than cores.
; Returns whether tasks came.
define internal i1 @pool.spin(ptr %slot) {
entry:
  %start = call i64 @pool.nanoseconds()
  br label %look
look:
  %turn = phi i32 [ 0, %entry ], [ %turn.next, %wait ], [ 0, %give_way ]
  %any = call i1 @pool.has_tasks(ptr %slot)
  br i1 %any, label %done, label %wait
wait:
  call void @pool.relax()
  %turn.next = add i32 %turn, 1
  %a_while = icmp eq i32 %turn.next, 1024
  br i1 %a_while, label %give_way, label %look
give_way:
  call i32 @sched_yield()
  %now = call i64 @pool.nanoseconds()
  %elapsed = sub i64 %now, %start
  %patient = icmp ult i64 %elapsed, 200000
  br i1 %patient, label %look, label %done
done:
  ret i1 %any
}

; Sleep until woken. The flag is set before the slot is checked, and a caller fills the slot before it checks the flag,
; so one of the two sees the other.
define internal void @pool.sleep(ptr %slot, ptr %stop.at) {
entry:
  %asleep.at = getelementptr %slot, ptr %slot, i32 0, i32 3
  %mutex = getelementptr %slot, ptr %slot, i32 0, i32 8
  %condition = getelementptr %slot, ptr %slot, i32 0, i32 9
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i32 1, ptr %asleep.at seq_cst, align 4
  %any = call i1 @pool.has_tasks(ptr %slot)
  %stop = load atomic i32, ptr %stop.at monotonic, align 4
  %stopping = icmp ne i32 %stop, 0
  %needed = or i1 %any, %stopping
  br i1 %needed, label %done, label %wait
wait:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %done
done:
  store atomic i32 0, ptr %asleep.at monotonic, align 4
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @pool.wake(ptr %slot) {
  %asleep.at = getelementptr %slot, ptr %slot, i32 0, i32 3
  %mutex = getelementptr %slot, ptr %slot, i32 0, i32 8
  %condition = getelementptr %slot, ptr %slot, i32 0, i32 9
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i32 0, ptr %asleep.at monotonic, align 4
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  ret void
}

define internal ptr @pool.worker(ptr %own) {
entry:
  %number.at = getelementptr %slot, ptr %own, i32 0, i32 4
  %pool.at = getelementptr %slot, ptr %own, i32 0, i32 5
  %number = load i32, ptr %number.at
  %pool = load ptr, ptr %pool.at
  %threads.at = getelementptr %pool, ptr %pool, i32 0, i32 1
  %stop.at = getelementptr %pool, ptr %pool, i32 0, i32 3
  %finished.at = getelementptr %pool, ptr %pool, i32 0, i32 5
  %threads = load i32, ptr %threads.at
  br label %idle
idle:
  %any = call i1 @pool.spin(ptr %own)
  br i1 %any, label %visit, label %rest
visit:
  %victim = phi i32 [ %number, %idle ], [ %victim.next, %advance ]
  %slot = call ptr @pool.slot_at(ptr %pool, i32 %victim)
  %is_own = icmp eq i32 %victim, %number
  %ran = call i64 @pool.drain(ptr %slot, i1 %is_own)
  %none = icmp eq i64 %ran, 0
  br i1 %none, label %advance, label %report
report:
  atomicrmw add ptr %finished.at, i64 %ran release
  br label %advance
advance:
  %following = add i32 %victim, 1
  %victim.next = urem i32 %following, %threads
  %round = icmp eq i32 %victim.next, %number
  %next_job = call i1 @pool.has_tasks(ptr %own)
  %enough = or i1 %round, %next_job
  br i1 %enough, label %idle, label %visit
rest:
  call void @pool.sleep(ptr %own, ptr %stop.at)
  %stop = load atomic i32, ptr %stop.at monotonic, align 4
  %stopping = icmp ne i32 %stop, 0
  br i1 %stopping, label %exit, label %idle
exit:
  ret ptr null
}

; Start the workers: at the first job, and again in the child of a fork. One that cannot start is not missed.
define internal void @pool.start(ptr %pool, i32 %threads) {
entry:
  %attributes = alloca [16 x i64]
  %process.at = getelementptr %pool, ptr %pool, i32 0, i32 2
  %process = call i32 @getpid()
  store i32 %process, ptr %process.at
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 4194304)
  br label %next
next:
  %previous = phi i32 [ 0, %entry ], [ %number, %spawn ]
  %number = add i32 %previous, 1
  %more = icmp ult i32 %number, %threads
  br i1 %more, label %spawn, label %done
spawn:
  %slot = call ptr @pool.slot_at(ptr %pool, i32 %number)
  %asleep.at = getelementptr %slot, ptr %slot, i32 0, i32 3
  %number.at = getelementptr %slot, ptr %slot, i32 0, i32 4
  %pool.at = getelementptr %slot, ptr %slot, i32 0, i32 5
  %thread.at = getelementptr %slot, ptr %slot, i32 0, i32 6
  %mutex = getelementptr %slot, ptr %slot, i32 0, i32 8
  %condition = getelementptr %slot, ptr %slot, i32 0, i32 9
  store i32 0, ptr %asleep.at
  store i32 %number, ptr %number.at
  store ptr %pool, ptr %pool.at
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %error = call i32 @pthread_create(ptr %thread.at, ptr %attributes, ptr @pool.worker, ptr %slot)
  %started = icmp eq i32 %error, 0
  %written = load i64, ptr %thread.at
  %thread = select i1 %started, i64 %written, i64 0
  store i64 %thread, ptr %thread.at
  br label %next
done:
  call i32 @pthread_attr_destroy(ptr %attributes)
  ret void
}

; Deal `count` tasks to the first `users` slots.
define internal void @pool.deal(ptr %pool, ptr %task, ptr %closure, i64 %count, i32 %users) {
entry:
  %parts = zext i32 %users to i64
  %round_up = sub i64 %parts, 1
  br label %each
each:
  %number = phi i32 [ 0, %entry ], [ %following, %each ]
  %next = phi i64 [ 0, %entry ], [ %end, %each ]
  %sum = phi i64 [ %round_up, %entry ], [ %sum.next, %each ]
  %sum.next = add i64 %sum, %count
  %end = udiv i64 %sum.next, %parts
  %slot = call ptr @pool.slot_at(ptr %pool, i32 %number)
  %task.at = getelementptr %slot, ptr %slot, i32 0, i32 1
  %closure.at = getelementptr %slot, ptr %slot, i32 0, i32 2
  store ptr %task, ptr %task.at
  store ptr %closure, ptr %closure.at
  %high = shl i64 %end, 32
  %range = or i64 %high, %next
  store atomic i64 %range, ptr %slot release, align 8
  %following = add i32 %number, 1
  %more = icmp ult i32 %following, %users
  br i1 %more, label %each, label %done
done:
  fence seq_cst
  ret void
}

; Wake the workers that were dealt tasks, starting them first if this process has none.
define internal void @pool.rouse(ptr %pool, i32 %threads, i32 %users) {
entry:
  %process.at = getelementptr %pool, ptr %pool, i32 0, i32 2
  %owner = load i32, ptr %process.at
  %unstarted = icmp eq i32 %owner, 0
  br i1 %unstarted, label %restart, label %next
next:
  %previous = phi i32 [ 0, %entry ], [ %number, %look ], [ %number, %signal ]
  %number = add i32 %previous, 1
  %more = icmp ult i32 %number, %users
  br i1 %more, label %look, label %done
look:
  %slot = call ptr @pool.slot_at(ptr %pool, i32 %number)
  %asleep.at = getelementptr %slot, ptr %slot, i32 0, i32 3
  %flag = load atomic i32, ptr %asleep.at monotonic, align 4
  %asleep = icmp ne i32 %flag, 0
  br i1 %asleep, label %check, label %next
check:
  %process = call i32 @getpid()
  %forked = icmp ne i32 %process, %owner
  br i1 %forked, label %restart, label %signal
signal:
  call void @pool.wake(ptr %slot)
  br label %next
restart:
  call void @pool.start(ptr %pool, i32 %threads)
  br label %done
done:
  ret void
}

; The caller's share of a job: its own tasks, then any that are left, then a wait for those that workers took.
define internal void @pool.finish(ptr %pool, i64 %count, i32 %users) {
entry:
  %finished.at = getelementptr %pool, ptr %pool, i32 0, i32 5
  %expected.at = getelementptr %pool, ptr %pool, i32 0, i32 7
  %before = load i64, ptr %expected.at
  %all = add i64 %before, %count
  br label %visit
visit:
  %victim = phi i32 [ 0, %entry ], [ %following, %visit ]
  %left = phi i64 [ %all, %entry ], [ %expected, %visit ]
  %slot = call ptr @pool.slot_at(ptr %pool, i32 %victim)
  %is_own = icmp eq i32 %victim, 0
  %ran = call i64 @pool.drain(ptr %slot, i1 %is_own)
  %expected = sub i64 %left, %ran
  %following = add i32 %victim, 1
  %more = icmp ult i32 %following, %users
  br i1 %more, label %visit, label %look
look:
  %turn = phi i32 [ 0, %visit ], [ %turn.next, %wait ], [ 0, %give_way ]
  %finished = load atomic i64, ptr %finished.at acquire, align 8
  %over = icmp eq i64 %finished, %expected
  br i1 %over, label %done, label %wait
wait:
  call void @pool.relax()
  %turn.next = add i32 %turn, 1
  %a_while = icmp eq i32 %turn.next, 4096
  br i1 %a_while, label %give_way, label %look
give_way:
  call i32 @sched_yield()
  br label %look
done:
  store i64 %expected, ptr %expected.at
  ret void
}

; Run task(closure, i) for each i in [0, count). If the pool is in use, they all run on the calling thread.
define void @stepwell_pool_run(ptr %pool, ptr %task, ptr %closure, i64 %count) {
entry:
  %beyond_two = sub i64 %count, 2
  %shareable = icmp ult i64 %beyond_two, 4294967294
  br i1 %shareable, label %take, label %alone
take:
  %busy = atomicrmw xchg ptr %pool, i32 1 acquire
  %taken = icmp eq i32 %busy, 0
  br i1 %taken, label %together, label %alone
together:
  %threads.at = getelementptr %pool, ptr %pool, i32 0, i32 1
  %threads = load i32, ptr %threads.at
  %tasks = trunc i64 %count to i32
  %users = call i32 @llvm.umin.i32(i32 %threads, i32 %tasks)
  call void @pool.deal(ptr %pool, ptr %task, ptr %closure, i64 %count, i32 %users)
  call void @pool.rouse(ptr %pool, i32 %threads, i32 %users)
  call void @pool.finish(ptr %pool, i64 %count, i32 %users)
  store atomic i32 0, ptr %pool release, align 4
  br label %done
alone:
  %index = phi i64 [ 0, %entry ], [ 0, %take ], [ %following, %run ]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %run, label %done
run:
  call void %task(ptr %closure, i64 %index)
  %following = add i64 %index, 1
  br label %alone
done:
  ret void
}

define internal i64 @pool.bytes(i32 %threads) {
  %end = call ptr @pool.slot_at(ptr null, i32 %threads)
  %bytes = ptrtoint ptr %end to i64
  ret i64 %bytes
}

; Make a pool as new. Its workers must not exist, as they do not in the child of a fork.
define void @stepwell_pool_reset(ptr %pool, i32 %threads) {
  %bytes = call i64 @pool.bytes(i32 %threads)
  call ptr @memset(ptr %pool, i32 0, i64 %bytes)
  %threads.at = getelementptr %pool, ptr %pool, i32 0, i32 1
  store i32 %threads, ptr %threads.at
  ret void
}

; A pool of 2 to 1024 threads. It is null for any other number, or without memory.
define ptr @stepwell_pool_create(i32 %threads) {
entry:
  %beyond_two = sub i32 %threads, 2
  %sensible = icmp ult i32 %beyond_two, 1023
  br i1 %sensible, label %allocate, label %none
allocate:
  %bytes = call i64 @pool.bytes(i32 %threads)
  %pool = call ptr @aligned_alloc(i64 128, i64 %bytes)
  %failed = icmp eq ptr %pool, null
  br i1 %failed, label %none, label %clear
clear:
  call void @stepwell_pool_reset(ptr %pool, i32 %threads)
  ret ptr %pool
none:
  ret ptr null
}

define void @stepwell_pool_destroy(ptr %pool) {
entry:
  %absent = icmp eq ptr %pool, null
  br i1 %absent, label %release, label %stop
stop:
  %threads.at = getelementptr %pool, ptr %pool, i32 0, i32 1
  %process.at = getelementptr %pool, ptr %pool, i32 0, i32 2
  %stop.at = getelementptr %pool, ptr %pool, i32 0, i32 3
  store atomic i32 1, ptr %stop.at seq_cst, align 4
  %threads = load i32, ptr %threads.at
  %owner = load i32, ptr %process.at
  %process = call i32 @getpid()
  %running = icmp eq i32 %process, %owner
  br i1 %running, label %next, label %release
next:
  %previous = phi i32 [ 0, %stop ], [ %number, %look ], [ %number, %join ]
  %number = add i32 %previous, 1
  %more = icmp ult i32 %number, %threads
  br i1 %more, label %look, label %release
look:
  %slot = call ptr @pool.slot_at(ptr %pool, i32 %number)
  %thread.at = getelementptr %slot, ptr %slot, i32 0, i32 6
  %thread = load i64, ptr %thread.at
  %started = icmp ne i64 %thread, 0
  br i1 %started, label %join, label %next
join:
  call void @pool.wake(ptr %slot)
  call i32 @pthread_join(i64 %thread, ptr null)
  br label %next
release:
  call void @free(ptr %pool)
  ret void
}
