// RUN: stepwell opt %s --passes=scf-parallel-to-for | filecheck %s

// CHECK-LABEL: func.func @reduces
// CHECK: scf.for {{.*}} iter_args
// CHECK: scf.for {{.*}} iter_args(%[[SUM:.*]] = %{{.*}}, %[[MAX:.*]] = %{{.*}}) -> (i32, i32)
// CHECK: %[[V:.*]] = memref.load
// CHECK: arith.addi %[[SUM]], %[[V]]
// CHECK: arith.maxsi %[[MAX]], %[[V]]
func.func @reduces(%m: memref<3x4xi32>) -> (i32, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %zero = arith.constant 0 : i32
  %r:2 = scf.parallel (%i, %j) = (%c0, %c0) to (%c3, %c3) step (%c1, %c2) init (%zero, %zero) -> (i32, i32) {
    %v = memref.load %m[%i, %j] : memref<3x4xi32>
    scf.reduce(%v, %v : i32, i32) {
    ^bb0(%x: i32, %y: i32):
      %s = arith.addi %x, %y : i32
      scf.reduce.return %s : i32
    }, {
    ^bb0(%x: i32, %y: i32):
      %s = arith.maxsi %x, %y : i32
      scf.reduce.return %s : i32
    }
  }
  return %r#0, %r#1 : i32, i32
}

// CHECK-LABEL: func.func @stores
// CHECK: scf.for
// CHECK: memref.store
// CHECK-NOT: scf.reduce
func.func @stores(%m: memref<3x4xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  scf.parallel (%j) = (%c0) to (%c4) step (%c1) {
    %v = memref.load %m[%c0, %j] : memref<3x4xi32>
    %w = arith.muli %v, %v : i32
    memref.store %w, %m[%c0, %j] : memref<3x4xi32>
  }
  return
}
