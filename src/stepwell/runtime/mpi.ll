; What generated code calls in place of MPI's own functions, so that one program runs on MPICH's ABI and on Open MPI's.
; It is linked into Python processes and into C libraries alike. Each function returns 0, or MPI's error.
;
; A handle is an int in the one ABI and a pointer in the other. Here it is an i64, of which MPICH sees the low half.
; mpi.py fills in the words that start with a dollar sign, from mpi_abi.py.

$weak_declarations
@mpi.open_handles = private constant [$count x ptr] [$open_handles]
@mpi.mpich_handles = private constant [$count x i64] [$mpich_handles]

%known = type {
  ptr,        ; 0: the next group in the list
  i64,        ; 1: its communicator
  i32,        ; 2: how many members it has
  [0 x i32]   ; 3: their ranks
}
@mpi.groups = internal global ptr null
@stepwell_mpi_unfinished = global i32 0   ; whether this rank has begun a collective, and not got to its end

declare i32 @MPI_Comm_rank(i64, ptr)
declare i32 @MPI_Comm_size(i64, ptr)
declare i32 @MPI_Comm_group(i64, ptr)
declare i32 @MPI_Comm_create_group(i64, i64, i32, ptr)
declare i32 @MPI_Group_incl(i64, i32, ptr, ptr)
declare i32 @MPI_Group_free(ptr)
declare i32 @MPI_Sendrecv(ptr, i32, i64, i32, i32, ptr, i32, i64, i32, i32, i64, ptr)
declare i32 @MPI_Get_count(ptr, i64, ptr)
declare i32 @MPI_Allgather(ptr, i32, i64, ptr, i32, i64, i64)
declare i32 @MPI_Alltoall(ptr, i32, i64, ptr, i32, i64, i64)
declare i32 @MPI_Allreduce(ptr, ptr, i32, i64, i64, i64)
declare i32 @MPI_Bcast(ptr, i32, i64, i32, i64)
declare ptr @calloc(i64, i64)
declare i32 @memcmp(ptr, ptr, i64)

; Open MPI's symbols are weak, and so null under any other MPI.
define i64 @stepwell_mpi_handle(i32 %number) {
  %open.at = getelementptr i64, ptr @mpi.open_handles, i32 %number
  %mpich.at = getelementptr i64, ptr @mpi.mpich_handles, i32 %number
  %open = load i64, ptr %open.at
  %mpich = load i64, ptr %mpich.at
  %is_open = icmp ne i64 %open, 0
  %handle = select i1 %is_open, i64 %open, i64 %mpich
  ret i64 %handle
}

; A negative rank becomes MPI_PROC_NULL, which is -2 in Open MPI and -1 in MPICH.
define internal i32 @mpi.rank(i32 %rank) {
  %open = load ptr, ptr @mpi.open_handles
  %is_open = icmp ne ptr %open, null
  %nobody = select i1 %is_open, i32 -2, i32 -1
  %is_nobody = icmp slt i32 %rank, 0
  %result = select i1 %is_nobody, i32 %nobody, i32 %rank
  ret i32 %result
}

define i32 @stepwell_mpi_world(ptr %rank, ptr %size) {
  %world = call i64 @stepwell_mpi_handle(i32 0)
  %first = call i32 @MPI_Comm_rank(i64 %world, ptr %rank)
  %second = call i32 @MPI_Comm_size(i64 %world, ptr %size)
  %error = or i32 %first, %second
  ret i32 %error
}

; Send to one rank and receive from another. `agreed` says whether just the bytes that were expected came.
define i32 @stepwell_mpi_exchange(ptr %x, i32 %bytes, i32 %target, i32 %expected, i32 %source, ptr %y, ptr %agreed) {
  %status = alloca [8 x i64]
  %arrived.at = alloca i32
  store [8 x i64] zeroinitializer, ptr %status
  %world = call i64 @stepwell_mpi_handle(i32 0)
  %byte = call i64 @stepwell_mpi_handle(i32 1)
  %to = call i32 @mpi.rank(i32 %target)
  %from = call i32 @mpi.rank(i32 %source)
  %error = call i32 @MPI_Sendrecv(ptr %x, i32 %bytes, i64 %byte, i32 %to, i32 $tag,
                                  ptr %y, i32 %expected, i64 %byte, i32 %from, i32 $tag, i64 %world, ptr %status)
  call i32 @MPI_Get_count(ptr %status, i64 %byte, ptr %arrived.at)
  %arrived = load i32, ptr %arrived.at
  %same = icmp eq i32 %arrived, %expected
  %flag = zext i1 %same to i32
  store i32 %flag, ptr %agreed
  ret i32 %error
}

; The communicator of a group, or 0 on an error. Its members make it together when they first need it, and keep it.
define internal i64 @mpi.communicator(ptr %members, i32 %count) {
entry:
  %all.at = alloca i64
  %some.at = alloca i64
  %wide = zext i32 %count to i64
  %bytes = mul i64 %wide, 4
  br label %next
next:
  %link = phi ptr [ @mpi.groups, %entry ], [ %group, %count_them ], [ %group, %compare ]
  %group = load ptr, ptr %link
  %is_end = icmp eq ptr %group, null
  br i1 %is_end, label %allocate, label %count_them
count_them:
  %count.at = getelementptr %known, ptr %group, i32 0, i32 2
  %its_count = load i32, ptr %count.at
  %as_many = icmp eq i32 %its_count, %count
  br i1 %as_many, label %compare, label %next
compare:
  %members.at = getelementptr %known, ptr %group, i32 0, i32 3
  %order = call i32 @memcmp(ptr %members.at, ptr %members, i64 %bytes)
  %same = icmp eq i32 %order, 0
  br i1 %same, label %found, label %next
allocate:
  %size = add i64 %bytes, 24
  %new = call ptr @calloc(i64 1, i64 %size)
  %no_memory = icmp eq ptr %new, null
  br i1 %no_memory, label %fail, label %make
make:
  %new.communicator = getelementptr %known, ptr %new, i32 0, i32 1
  %new.count = getelementptr %known, ptr %new, i32 0, i32 2
  %new.members = getelementptr %known, ptr %new, i32 0, i32 3
  store i32 %count, ptr %new.count
  call void @llvm.memcpy.p0.p0.i64(ptr %new.members, ptr %members, i64 %bytes, i1 false)
  store ptr %new, ptr %link
  store i64 0, ptr %all.at
  store i64 0, ptr %some.at
  %world = call i64 @stepwell_mpi_handle(i32 0)
  call i32 @MPI_Comm_group(i64 %world, ptr %all.at)
  %all = load i64, ptr %all.at
  call i32 @MPI_Group_incl(i64 %all, i32 %count, ptr %members, ptr %some.at)
  %some = load i64, ptr %some.at
  call i32 @MPI_Comm_create_group(i64 %world, i64 %some, i32 $group_tag, ptr %new.communicator)
  call i32 @MPI_Group_free(ptr %some.at)
  call i32 @MPI_Group_free(ptr %all.at)
  br label %found
found:
  %result = phi ptr [ %group, %compare ], [ %new, %make ]
  %communicator.at = getelementptr %known, ptr %result, i32 0, i32 1
  %communicator = load i64, ptr %communicator.at
  ret i64 %communicator
fail:
  ret i64 0
}

; Begin a collective, and return its communicator. It is 0 if this rank is in no group, or the group does not agree.
;
; MPI's collectives wait for ever for a rank that has ended. So each member first tells the next what it is about to do:
; a rank that has ended sees that message, and ends the job (see mpi.py).
define internal i64 @mpi.begin(ptr %members, i32 %count, i32 %position, i32 %kind, i32 %amount, ptr %agreed) {
entry:
  %mine.at = alloca [2 x i32], align 8
  %theirs.at = alloca i64
  store i32 1, ptr %agreed
  %is_member = icmp sgt i32 %count, 0
  br i1 %is_member, label %greet, label %none
greet:
  store i32 1, ptr @stepwell_mpi_unfinished
  %ahead = add i32 %position, 1
  %around = add i32 %position, %count
  %behind = sub i32 %around, 1
  %next = urem i32 %ahead, %count
  %previous = urem i32 %behind, %count
  %target.at = getelementptr i32, ptr %members, i32 %next
  %source.at = getelementptr i32, ptr %members, i32 %previous
  %target = load i32, ptr %target.at
  %source = load i32, ptr %source.at
  %amount.at = getelementptr i32, ptr %mine.at, i32 1
  store i32 %kind, ptr %mine.at
  store i32 %amount, ptr %amount.at
  store i64 0, ptr %theirs.at
  call i32 @stepwell_mpi_exchange(ptr %mine.at, i32 8, i32 %target, i32 8, i32 %source, ptr %theirs.at, ptr %agreed)
  %mine = load i64, ptr %mine.at
  %theirs = load i64, ptr %theirs.at
  %same = icmp eq i64 %mine, %theirs
  br i1 %same, label %find, label %refuse
find:
  %communicator = call i64 @mpi.communicator(ptr %members, i32 %count)
  %failed = icmp eq i64 %communicator, 0
  br i1 %failed, label %refuse, label %done
refuse:
  store i32 0, ptr %agreed
  br label %none
none:
  ret i64 0
done:
  ret i64 %communicator
}

; The collective of each `kind`. All but the reduction move `amount` bytes for a member.
define internal i32 @mpi.collective(i32 %kind, ptr %members, i32 %count, i32 %position, ptr %x, i32 %amount,
                                    i32 %type.number, i32 %op.number, ptr %y, ptr %agreed) {
entry:
  %type = call i64 @stepwell_mpi_handle(i32 %type.number)
  %group = call i64 @mpi.begin(ptr %members, i32 %count, i32 %position, i32 %kind, i32 %amount, ptr %agreed)
  %is_left_out = icmp eq i64 %group, 0
  br i1 %is_left_out, label %skip, label %choose
choose:
  switch i32 %kind, label %broadcast [i32 1, label %gather  i32 2, label %trade  i32 3, label %reduce]
gather:
  %gathered = call i32 @MPI_Allgather(ptr %x, i32 %amount, i64 %type, ptr %y, i32 %amount, i64 %type, i64 %group)
  br label %done
trade:
  %traded = call i32 @MPI_Alltoall(ptr %x, i32 %amount, i64 %type, ptr %y, i32 %amount, i64 %type, i64 %group)
  br label %done
reduce:
  %op = call i64 @stepwell_mpi_handle(i32 %op.number)
  %reduced = call i32 @MPI_Allreduce(ptr %x, ptr %y, i32 %amount, i64 %type, i64 %op, i64 %group)
  br label %done
broadcast:
  %is_root = icmp eq i32 %position, 0
  %own = select i1 %is_root, i32 %amount, i32 0
  call void @llvm.memcpy.p0.p0.i32(ptr %y, ptr %x, i32 %own, i1 false)
  %sent = call i32 @MPI_Bcast(ptr %y, i32 %amount, i64 %type, i32 0, i64 %group)
  br label %done
done:
  %error = phi i32 [ %gathered, %gather ], [ %traded, %trade ], [ %reduced, %reduce ], [ %sent, %broadcast ]
  store i32 %error, ptr @stepwell_mpi_unfinished
  ret i32 %error
skip:
  ret i32 0
}

; Each of these takes the `count` ranks of this rank's group, and its own `position` among them.
define i32 @stepwell_mpi_all_gather(ptr %members, i32 %count, i32 %position, ptr %x, i32 %amount, ptr %y, ptr %agreed) {
  %error = call i32 @mpi.collective(i32 1, ptr %members, i32 %count, i32 %position, ptr %x, i32 %amount,
                                    i32 1, i32 0, ptr %y, ptr %agreed)
  ret i32 %error
}

define i32 @stepwell_mpi_all_to_all(ptr %members, i32 %count, i32 %position, ptr %x, i32 %amount, ptr %y, ptr %agreed) {
  %error = call i32 @mpi.collective(i32 2, ptr %members, i32 %count, i32 %position, ptr %x, i32 %amount,
                                    i32 1, i32 0, ptr %y, ptr %agreed)
  ret i32 %error
}

define i32 @stepwell_mpi_all_reduce(ptr %members, i32 %count, i32 %position, ptr %x, i32 %amount,
                                    i32 %type, i32 %op, ptr %y, ptr %agreed) {
  %error = call i32 @mpi.collective(i32 3, ptr %members, i32 %count, i32 %position, ptr %x, i32 %amount,
                                    i32 %type, i32 %op, ptr %y, ptr %agreed)
  ret i32 %error
}

define i32 @stepwell_mpi_broadcast(ptr %members, i32 %count, i32 %position, ptr %x, i32 %amount, ptr %y, ptr %agreed) {
  %error = call i32 @mpi.collective(i32 4, ptr %members, i32 %count, i32 %position, ptr %x, i32 %amount,
                                    i32 1, i32 0, ptr %y, ptr %agreed)
  ret i32 %error
}
