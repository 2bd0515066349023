; The thread pool behind `call.parallel` (see abi.py). It is linked into Python processes and into C libraries alike.
;
; A job is `count` small tasks. Its caller deals each thread a share: a range of indices, the same from job to job, so
; that a thread's data stays in its cache. A thread takes runs of tasks from the front of its own share, and then steals
; runs from the back of the others'. A run is an eighth of what is left. So the grain is chosen here, at run time: few
; threads take long runs, many take short ones, and a job ends with single tasks.
;
; Up to 16 jobs run at once, each on a channel. Every thread has a share on every channel, and no counter is common to
; all the threads. The caller is thread 0 of its channel. It waits for tasks to finish and never for a worker to arrive,
; so a worker that is asleep, busy, descheduled, or lost to fork() only leaves more for the rest.
;
; `@pool.relax`, the processor's hint for a spin loop, is appended for each architecture.

%share = type {
  i64,        ; 0: the unclaimed tasks [next, end), as next | end << 32
  ptr,        ; 1: the task. It and the closure are read only after a claim, when the job cannot end.
  ptr,        ; 2: the closure
  i64,        ; 3: how many of its tasks have not finished
  i32,        ; 4: the job's team: its caller, and the workers [first, end), as first | end << 16
  [11 x i64]  ; No two shares are in one pair of cache lines.
}

%thread = type {
  i32,            ; 0: whether the worker sleeps, or is about to
  i32,            ; 1: once woken, it wakes the workers between its own number and this one
  i32,            ; 2: its number
  ptr,            ; 3: the pool
  i64,            ; 4: pthread_t, or 0
  [12 x i64],
  [8 x i64],      ; 6: pthread_mutex_t
  [8 x i64],      ; 7: pthread_cond_t
  [16 x %share]   ; 8: by channel
}

%pool = type {
  i32,            ; 0: a bit for each channel that is in use. Only callers look at it.
  [15 x i64],
  i32,            ; 2: threads, one caller included
  i32,            ; 3: the process that started the workers, or 0
  i32,            ; 4: whether the workers should exit
  [14 x i64],
  [0 x %thread]   ; 6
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

define internal ptr @pool.thread_at(ptr %pool, i32 %number) {
  %thread = getelementptr %pool, ptr %pool, i32 0, i32 6, i32 %number
  ret ptr %thread
}

; The next member of a team. After the last comes the caller again.
define internal i32 @pool.after(i32 %team, i32 %number) {
  %first = and i32 %team, 65535
  %end = lshr i32 %team, 16
  %following = add i32 %number, 1
  %worker = call i32 @llvm.umax.i32(i32 %following, i32 %first)
  %is_member = icmp ult i32 %worker, %end
  %next = select i1 %is_member, i32 %worker, i32 0
  ret i32 %next
}

define internal i1 @pool.has_tasks(ptr %share) {
  %range = load atomic i64, ptr %share seq_cst, align 8
  %next = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %next, %end
  ret i1 %any
}

; Claim a run of tasks from one end of a share, and do them. Returns whether any were left.
define internal i1 @pool.take(ptr %share, i1 %from_front) {
entry:
  %task.at = getelementptr %share, ptr %share, i32 0, i32 1
  %closure.at = getelementptr %share, ptr %share, i32 0, i32 2
  %unfinished.at = getelementptr %share, ptr %share, i32 0, i32 3
  br label %look
look:
  %range = load atomic i64, ptr %share monotonic, align 8
  %next = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %next, %end
  br i1 %any, label %claim, label %done
claim:
  %left = sub i64 %end, %next
  %eighth = lshr i64 %left, 3
  %length = call i64 @llvm.umax.i64(i64 %eighth, i64 1)
  %lower_end = mul i64 %length, -4294967296
  %step = select i1 %from_front, i64 %length, i64 %lower_end
  %rest = add i64 %range, %step
  %outcome = cmpxchg weak ptr %share, i64 %range, i64 %rest acquire monotonic
  %won = extractvalue { i64, i1 } %outcome, 1
  br i1 %won, label %begin, label %look
begin:
  %task = load ptr, ptr %task.at
  %closure = load ptr, ptr %closure.at
  %back = sub i64 %end, %length
  %first = select i1 %from_front, i64 %next, i64 %back
  %stop = add i64 %first, %length
  br label %run
run:
  %index = phi i64 [ %first, %begin ], [ %following, %run ]
  call void %task(ptr %closure, i64 %index)
  %following = add i64 %index, 1
  %more = icmp ult i64 %following, %stop
  br i1 %more, label %run, label %report
report:
  atomicrmw sub ptr %unfinished.at, i64 %length release
  br label %done
done:
  ret i1 %any
}

; A channel on which a worker's own share has tasks, or -1. The search starts after `last`, so that jobs take turns.
define internal i32 @pool.find(ptr %thread, i32 %last) {
entry:
  br label %look
look:
  %step = phi i32 [ 1, %entry ], [ %step.next, %advance ]
  %sum = add i32 %last, %step
  %channel = and i32 %sum, 15
  %share = getelementptr %thread, ptr %thread, i32 0, i32 8, i32 %channel
  %range = load atomic i64, ptr %share seq_cst, align 8
  %next = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %next, %end
  br i1 %any, label %found, label %advance
advance:
  %step.next = add i32 %step, 1
  %more = icmp ult i32 %step, 16
  br i1 %more, label %look, label %none
found:
  ret i32 %channel
none:
  ret i32 -1
}

; A thread's part in a job: its own share, and then the others'. A worker stops stealing when it is dealt another job.
define internal void @pool.work(ptr %pool, i32 %number, i32 %channel) {
entry:
  %thread = call ptr @pool.thread_at(ptr %pool, i32 %number)
  %own = getelementptr %thread, ptr %thread, i32 0, i32 8, i32 %channel
  %team.at = getelementptr %share, ptr %own, i32 0, i32 4
  %is_caller = icmp eq i32 %number, 0
  br label %mine
mine:
  %took = call i1 @pool.take(ptr %own, i1 true)
  br i1 %took, label %mine, label %theirs
theirs:
  %team = load atomic i32, ptr %team.at monotonic, align 4
  br label %advance
advance:
  %previous = phi i32 [ %number, %theirs ], [ %victim, %look ]
  %victim = call i32 @pool.after(i32 %team, i32 %previous)
  %share = getelementptr %pool, ptr %pool, i32 0, i32 6, i32 %victim, i32 8, i32 %channel
  %is_round = icmp eq i32 %victim, %number
  br i1 %is_round, label %done, label %look
look:
  %any = call i1 @pool.has_tasks(ptr %share)
  br i1 %any, label %consider, label %advance
consider:
  br i1 %is_caller, label %steal, label %check
check:
  %other = call i32 @pool.find(ptr %thread, i32 %channel)
  %is_free = icmp slt i32 %other, 0
  br i1 %is_free, label %steal, label %done
steal:
  call i1 @pool.take(ptr %share, i1 false)
  br label %look
done:
  ret void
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

; Wait for tasks for 200 microseconds, giving way now and then in case there are more threads than cores.
; Returns their channel, or -1.
define internal i32 @pool.spin(ptr %thread, i32 %last) {
entry:
  %start = call i64 @pool.nanoseconds()
  br label %look
look:
  %turn = phi i32 [ 0, %entry ], [ %turn.next, %wait ], [ 0, %give_way ]
  %channel = call i32 @pool.find(ptr %thread, i32 %last)
  %any = icmp sge i32 %channel, 0
  br i1 %any, label %done, label %wait
wait:
  call void @pool.relax()
  %turn.next = add i32 %turn, 1
  %a_while = icmp eq i32 %turn.next, 512
  br i1 %a_while, label %give_way, label %look
give_way:
  call i32 @sched_yield()
  %now = call i64 @pool.nanoseconds()
  %elapsed = sub i64 %now, %start
  %patient = icmp ult i64 %elapsed, 200000
  br i1 %patient, label %look, label %done
done:
  ret i32 %channel
}

; Sleep until woken, and return the bound of the workers to wake in turn. The flag is set before the shares are checked,
; and a caller fills the shares before it checks the flag, so one of the two sees the other.
define internal i32 @pool.sleep(ptr %thread, ptr %stop.at) {
entry:
  %bound.at = getelementptr %thread, ptr %thread, i32 0, i32 1
  %mutex = getelementptr %thread, ptr %thread, i32 0, i32 6
  %condition = getelementptr %thread, ptr %thread, i32 0, i32 7
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i32 1, ptr %thread seq_cst, align 4
  %channel = call i32 @pool.find(ptr %thread, i32 0)
  %any = icmp sge i32 %channel, 0
  %stop = load atomic i32, ptr %stop.at monotonic, align 4
  %stopping = icmp ne i32 %stop, 0
  %needed = or i1 %any, %stopping
  br i1 %needed, label %done, label %wait
wait:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %done
done:
  store atomic i32 0, ptr %thread monotonic, align 4
  %bound = load i32, ptr %bound.at
  store i32 0, ptr %bound.at
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret i32 %bound
}

; Returns whether the worker was still asleep, and so will wake those up to `bound`.
define internal i1 @pool.wake(ptr %thread, i32 %bound) {
entry:
  %bound.at = getelementptr %thread, ptr %thread, i32 0, i32 1
  %mutex = getelementptr %thread, ptr %thread, i32 0, i32 6
  %condition = getelementptr %thread, ptr %thread, i32 0, i32 7
  call i32 @pthread_mutex_lock(ptr %mutex)
  %flag = atomicrmw xchg ptr %thread, i32 0 monotonic
  %slept = icmp ne i32 %flag, 0
  %old = load i32, ptr %bound.at
  %new = select i1 %slept, i32 %bound, i32 %old
  store i32 %new, ptr %bound.at
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  ret i1 %slept
}

; The first worker in [first, end) that sleeps, or a number that is at least `end`.
define internal i32 @pool.sleeper(ptr %pool, i32 %first, i32 %end) {
entry:
  br label %next
next:
  %number = phi i32 [ %first, %entry ], [ %following, %look ]
  %more = icmp ult i32 %number, %end
  br i1 %more, label %look, label %done
look:
  %thread = getelementptr %pool, ptr %pool, i32 0, i32 6, i32 %number
  %flag = load atomic i32, ptr %thread seq_cst, align 4
  %following = add i32 %number, 1
  %asleep = icmp ne i32 %flag, 0
  br i1 %asleep, label %done, label %next
done:
  ret i32 %number
}

; Wake the workers in [first, end) as a binomial tree: each that is woken takes over half of those that are left.
define internal void @pool.rouse(ptr %pool, i32 %first, i32 %end) {
entry:
  br label %next
next:
  %from = phi i32 [ %first, %entry ], [ %rest, %signal ]
  %number = call i32 @pool.sleeper(ptr %pool, i32 %from, i32 %end)
  %any = icmp ult i32 %number, %end
  br i1 %any, label %signal, label %done
signal:
  %following = add i32 %number, 1
  %sum = add i32 %following, %end
  %middle = lshr i32 %sum, 1
  %thread = call ptr @pool.thread_at(ptr %pool, i32 %number)
  %woken = call i1 @pool.wake(ptr %thread, i32 %middle)
  %rest = select i1 %woken, i32 %middle, i32 %following
  br label %next
done:
  ret void
}

define internal ptr @pool.worker(ptr %thread) {
entry:
  %number.at = getelementptr %thread, ptr %thread, i32 0, i32 2
  %pool.at = getelementptr %thread, ptr %thread, i32 0, i32 3
  %number = load i32, ptr %number.at
  %following = add i32 %number, 1
  %pool = load ptr, ptr %pool.at
  %stop.at = getelementptr %pool, ptr %pool, i32 0, i32 4
  br label %idle
idle:
  %last = phi i32 [ -1, %entry ], [ %channel, %help ], [ -1, %rise ]
  %channel = call i32 @pool.spin(ptr %thread, i32 %last)
  %any = icmp sge i32 %channel, 0
  br i1 %any, label %help, label %rest
help:
  call void @pool.work(ptr %pool, i32 %number, i32 %channel)
  br label %idle
rest:
  %bound = call i32 @pool.sleep(ptr %thread, ptr %stop.at)
  %stop = load atomic i32, ptr %stop.at monotonic, align 4
  %stopping = icmp ne i32 %stop, 0
  br i1 %stopping, label %exit, label %rise
rise:
  call void @pool.rouse(ptr %pool, i32 %following, i32 %bound)
  br label %idle
exit:
  ret ptr null
}

; Start the workers: at the first job, and again in the child of a fork. One that cannot start is not missed.
define internal void @pool.start(ptr %pool, i32 %threads) {
entry:
  %attributes = alloca [16 x i64]
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 4194304)
  br label %next
next:
  %previous = phi i32 [ 0, %entry ], [ %number, %spawn ]
  %number = add i32 %previous, 1
  %more = icmp ult i32 %number, %threads
  br i1 %more, label %spawn, label %done
spawn:
  %thread = call ptr @pool.thread_at(ptr %pool, i32 %number)
  %bound.at = getelementptr %thread, ptr %thread, i32 0, i32 1
  %number.at = getelementptr %thread, ptr %thread, i32 0, i32 2
  %pool.at = getelementptr %thread, ptr %thread, i32 0, i32 3
  %handle.at = getelementptr %thread, ptr %thread, i32 0, i32 4
  %mutex = getelementptr %thread, ptr %thread, i32 0, i32 6
  %condition = getelementptr %thread, ptr %thread, i32 0, i32 7
  store atomic i32 0, ptr %thread monotonic, align 4
  store i32 0, ptr %bound.at
  store i32 %number, ptr %number.at
  store ptr %pool, ptr %pool.at
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %error = call i32 @pthread_create(ptr %handle.at, ptr %attributes, ptr @pool.worker, ptr %thread)
  %started = icmp eq i32 %error, 0
  %written = load i64, ptr %handle.at
  %handle = select i1 %started, i64 %written, i64 0
  store i64 %handle, ptr %handle.at
  br label %next
done:
  call i32 @pthread_attr_destroy(ptr %attributes)
  %process.at = getelementptr %pool, ptr %pool, i32 0, i32 3
  %process = call i32 @getpid()
  store atomic i32 %process, ptr %process.at release, align 4
  ret void
}

; Wake the workers that were dealt tasks, or start them if this process has none.
; Only a caller that found the pool idle starts them, so no two do.
define internal void @pool.summon(ptr %pool, i32 %threads, i32 %first, i32 %end, i1 %was_idle) {
entry:
  %process.at = getelementptr %pool, ptr %pool, i32 0, i32 3
  %owner = load atomic i32, ptr %process.at acquire, align 4
  %unstarted = icmp eq i32 %owner, 0
  br i1 %unstarted, label %lacking, label %look
look:
  %sleeper = call i32 @pool.sleeper(ptr %pool, i32 %first, i32 %end)
  %any = icmp ult i32 %sleeper, %end
  br i1 %any, label %check, label %done
check:
  %process = call i32 @getpid()
  %forked = icmp ne i32 %process, %owner
  br i1 %forked, label %lacking, label %signal
signal:
  call void @pool.rouse(ptr %pool, i32 %sleeper, i32 %end)
  br label %done
lacking:
  br i1 %was_idle, label %start, label %done
start:
  call void @pool.start(ptr %pool, i32 %threads)
  br label %done
done:
  ret void
}

; Deal `count` tasks to a team of `users` threads.
define internal void @pool.deal(ptr %pool, i32 %channel, ptr %task, ptr %closure, i64 %count, i32 %users, i32 %team) {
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
  %length = sub i64 %end, %next
  %share = getelementptr %pool, ptr %pool, i32 0, i32 6, i32 %number, i32 8, i32 %channel
  %task.at = getelementptr %share, ptr %share, i32 0, i32 1
  %closure.at = getelementptr %share, ptr %share, i32 0, i32 2
  %unfinished.at = getelementptr %share, ptr %share, i32 0, i32 3
  %team.at = getelementptr %share, ptr %share, i32 0, i32 4
  store ptr %task, ptr %task.at
  store ptr %closure, ptr %closure.at
  store atomic i64 %length, ptr %unfinished.at monotonic, align 8
  store atomic i32 %team, ptr %team.at monotonic, align 4
  %high = shl i64 %end, 32
  %range = or i64 %high, %next
  store atomic i64 %range, ptr %share release, align 8
  %following = call i32 @pool.after(i32 %team, i32 %number)
  %more = icmp ne i32 %following, 0
  br i1 %more, label %each, label %done
done:
  fence seq_cst
  ret void
}

; Wait for the tasks that workers took.
define internal void @pool.wait(ptr %pool, i32 %channel, i32 %team) {
entry:
  br label %each
each:
  %number = phi i32 [ 0, %entry ], [ %following, %advance ]
  %unfinished.at = getelementptr %pool, ptr %pool, i32 0, i32 6, i32 %number, i32 8, i32 %channel, i32 3
  br label %look
look:
  %turn = phi i32 [ 0, %each ], [ %turn.next, %wait ], [ 0, %give_way ]
  %unfinished = load atomic i64, ptr %unfinished.at acquire, align 8
  %over = icmp eq i64 %unfinished, 0
  br i1 %over, label %advance, label %wait
wait:
  call void @pool.relax()
  %turn.next = add i32 %turn, 1
  %a_while = icmp eq i32 %turn.next, 4096
  br i1 %a_while, label %give_way, label %look
give_way:
  call i32 @sched_yield()
  br label %look
advance:
  %following = call i32 @pool.after(i32 %team, i32 %number)
  %more = icmp ne i32 %following, 0
  br i1 %more, label %each, label %done
done:
  ret void
}

; Run task(closure, i) for each i in [0, count). Each other caller stands in for a worker, so that no more than
; `threads` threads are at work. With no channel free, the tasks all run on the calling thread.
define void @stepwell_pool_run(ptr %pool, ptr %task, ptr %closure, i64 %count) {
entry:
  %beyond_two = sub i64 %count, 2
  %shareable = icmp ult i64 %beyond_two, 4294967294
  br i1 %shareable, label %look, label %alone
look:
  %busy = load atomic i32, ptr %pool monotonic, align 4
  %free = xor i32 %busy, -1
  %channel = call i32 @llvm.cttz.i32(i32 %free, i1 false)
  %has_room = icmp ult i32 %channel, 16
  br i1 %has_room, label %take, label %alone
take:
  %bit = shl i32 1, %channel
  %busier = or i32 %busy, %bit
  %outcome = cmpxchg weak ptr %pool, i32 %busy, i32 %busier acquire monotonic
  %won = extractvalue { i32, i1 } %outcome, 1
  br i1 %won, label %together, label %look
together:
  %threads.at = getelementptr %pool, ptr %pool, i32 0, i32 2
  %threads = load i32, ptr %threads.at
  %others = call i32 @llvm.ctpop.i32(i32 %busy)
  %spare = sub i32 %threads, %others
  %allowed = call i32 @llvm.smax.i32(i32 %spare, i32 1)
  %tasks = trunc i64 %count to i32
  %users = call i32 @llvm.umin.i32(i32 %allowed, i32 %tasks)
  ; Jobs that need only some of the workers get different ones on different channels.
  %workers = sub i32 %users, 1
  %places = sub i32 %allowed, %workers
  %shift = mul i32 %channel, %workers
  %skipped = urem i32 %shift, %places
  %first = add i32 %skipped, 1
  %end = add i32 %first, %workers
  %high = shl i32 %end, 16
  %team = or i32 %high, %first
  %was_idle = icmp eq i32 %busy, 0
  call void @pool.deal(ptr %pool, i32 %channel, ptr %task, ptr %closure, i64 %count, i32 %users, i32 %team)
  call void @pool.summon(ptr %pool, i32 %threads, i32 %first, i32 %end, i1 %was_idle)
  call void @pool.work(ptr %pool, i32 0, i32 %channel)
  call void @pool.wait(ptr %pool, i32 %channel, i32 %team)
  atomicrmw sub ptr %pool, i32 %bit release
  br label %done
alone:
  %index = phi i64 [ 0, %entry ], [ 0, %look ], [ %following, %run ]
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
  %end = call ptr @pool.thread_at(ptr null, i32 %threads)
  %bytes = ptrtoint ptr %end to i64
  ret i64 %bytes
}

; Make a pool as new. Its workers must not exist, as they do not in the child of a fork.
define void @stepwell_pool_reset(ptr %pool, i32 %threads) {
  %bytes = call i64 @pool.bytes(i32 %threads)
  call ptr @memset(ptr %pool, i32 0, i64 %bytes)
  %threads.at = getelementptr %pool, ptr %pool, i32 0, i32 2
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
  %threads.at = getelementptr %pool, ptr %pool, i32 0, i32 2
  %process.at = getelementptr %pool, ptr %pool, i32 0, i32 3
  %stop.at = getelementptr %pool, ptr %pool, i32 0, i32 4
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
  %thread = call ptr @pool.thread_at(ptr %pool, i32 %number)
  %handle.at = getelementptr %thread, ptr %thread, i32 0, i32 4
  %handle = load i64, ptr %handle.at
  %started = icmp ne i64 %handle, 0
  br i1 %started, label %join, label %next
join:
  call void @pool.wake(ptr %thread, i32 0)
  call i32 @pthread_join(i64 %handle, ptr null)
  br label %next
release:
  call void @free(ptr %pool)
  ret void
}
