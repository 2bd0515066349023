// RUN: stepwell opt %s --passes=loops-to-tasks | filecheck %s

// CHECK-LABEL: @rows
// CHECK: scf.forall (%{{.*}}) in (4)
// CHECK: arith.min
// CHECK: scf.for
// CHECK: stepwell.label = "scan"
func.func @rows(%x: memref<7xi32>, %y: memref<7xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c7 = arith.constant 7 : index
  scf.for %i = %c0 to %c7 step %c1 {
    %own = memref.alloc() : memref<1xi32>
    %a = memref.load %x[%i] : memref<7xi32>
    memref.store %a, %own[%c0] : memref<1xi32>
    %b = memref.load %own[%c0] : memref<1xi32>
    memref.store %b, %y[%i] : memref<7xi32>
  } {stepwell.independent = 3000, stepwell.label = "scan"}
  return
}

// CHECK-LABEL: @long_rows_in_rounds
// CHECK: scf.for
// CHECK-NEXT: scf.forall (%{{.*}}) in (256)
func.func @long_rows_in_rounds(%x: memref<300xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c300 = arith.constant 300 : index
  scf.for %i = %c0 to %c300 step %c1 {
    %a = memref.load %x[%i] : memref<300xi32>
    %b = arith.addi %a, %a : i32
    memref.store %b, %x[%i] : memref<300xi32>
  } {stepwell.independent = 5000000}
  return
}

// CHECK-LABEL: @shared_temporary
// CHECK-NOT: scf.forall
func.func @shared_temporary(%x: memref<7xi32>, %y: memref<7xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c7 = arith.constant 7 : index
  %shared = memref.alloc() : memref<7xi32>
  scf.for %i = %c0 to %c7 step %c1 {
    memref.copy %x, %shared : memref<7xi32> to memref<7xi32>
    %b = memref.load %shared[%i] : memref<7xi32>
    memref.store %b, %y[%i] : memref<7xi32>
  } {stepwell.independent = 3000}
  return
}
