; A `call.parallel` (see abi.py) that runs a job on the threads of an OpenMP runtime, in place of pool.ll's.
;
; As there, each thread has a share of the tasks, the same from job to job. It takes short runs from its own share, and
; then from the others'.

; What stands in the call's `pool`: GOMP_parallel, omp_get_thread_num and omp_get_max_threads.
%runtime = type { ptr, ptr, ptr }

; The next task of a share, and its end. No two are in one pair of cache lines.
%share = type { i64, i64, [14 x i64] }

; omp_get_thread_num, the task, its closure, the shares, their number, and the length of a run.
%job = type { ptr, ptr, ptr, ptr, i64, i64 }

define internal void @openmp.work(ptr %job.at) {
entry:
  %job = load %job, ptr %job.at
  %thread_number = extractvalue %job %job, 0
  %task = extractvalue %job %job, 1
  %closure = extractvalue %job %job, 2
  %shares = extractvalue %job %job, 3
  %users = extractvalue %job %job, 4
  %length = extractvalue %job %job, 5
  %short = call i32 %thread_number()
  %number = zext i32 %short to i64
  br label %choose
choose:
  %step = phi i64 [ 0, %entry ], [ %step.next, %advance ]
  %sum = add i64 %number, %step
  %owner = urem i64 %sum, %users
  %share = getelementptr %share, ptr %shares, i64 %owner
  %end.at = getelementptr %share, ptr %share, i32 0, i32 1
  %end = load i64, ptr %end.at
  br label %claim
claim:
  %first = atomicrmw add ptr %share, i64 %length monotonic
  %last = add i64 %first, %length
  %stop = call i64 @llvm.smin.i64(i64 %last, i64 %end)
  %any = icmp slt i64 %first, %end
  br i1 %any, label %run, label %advance
run:
  %index = phi i64 [ %first, %claim ], [ %following, %run ]
  call void %task(ptr %closure, i64 %index)
  %following = add i64 %index, 1
  %more = icmp slt i64 %following, %stop
  br i1 %more, label %run, label %claim
advance:
  %step.next = add i64 %step, 1
  %others = icmp ult i64 %step.next, %users
  br i1 %others, label %choose, label %done
done:
  ret void
}

; Run task(closure, i) for each i in [0, count). A team that is smaller than was asked for still does every share.
define void @stepwell_openmp_run(ptr %runtime.at, ptr %task, ptr %closure, i64 %count) {
entry:
  %job.at = alloca %job
  %runtime = load %runtime, ptr %runtime.at
  %parallel = extractvalue %runtime %runtime, 0
  %thread_number = extractvalue %runtime %runtime, 1
  %max_threads = extractvalue %runtime %runtime, 2
  %threads = call i32 %max_threads()
  %users = zext i32 %threads to i64
  %shareable = icmp sgt i64 %count, 1
  %has_team = icmp ugt i64 %users, 1
  %together = and i1 %shareable, %has_team
  br i1 %together, label %begin, label %alone
begin:
  %shares = alloca %share, i64 %users, align 128
  br label %deal
deal:
  %number = phi i64 [ 0, %begin ], [ %number.next, %deal ]
  %next = phi i64 [ 0, %begin ], [ %end, %deal ]
  %number.next = add i64 %number, 1
  %product = mul i64 %count, %number.next
  %end = udiv i64 %product, %users
  %share = getelementptr %share, ptr %shares, i64 %number
  %end.at = getelementptr %share, ptr %share, i32 0, i32 1
  store i64 %next, ptr %share
  store i64 %end, ptr %end.at
  %undealt = icmp ult i64 %number.next, %users
  br i1 %undealt, label %deal, label %start
start:
  %runs = mul i64 %users, 32
  %quotient = udiv i64 %count, %runs
  %length = call i64 @llvm.umax.i64(i64 %quotient, i64 1)
  %job.0 = insertvalue %job poison, ptr %thread_number, 0
  %job.1 = insertvalue %job %job.0, ptr %task, 1
  %job.2 = insertvalue %job %job.1, ptr %closure, 2
  %job.3 = insertvalue %job %job.2, ptr %shares, 3
  %job.4 = insertvalue %job %job.3, i64 %users, 4
  %job = insertvalue %job %job.4, i64 %length, 5
  store %job %job, ptr %job.at
  call void %parallel(ptr @openmp.work, ptr %job.at, i32 %threads, i32 0)
  br label %done
alone:
  %index = phi i64 [ 0, %entry ], [ %following, %run ]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %run, label %done
run:
  call void %task(ptr %closure, i64 %index)
  %following = add i64 %index, 1
  br label %alone
done:
  ret void
}
