// RUN: stepwell opt %s --passes=plan-memory | filecheck %s

// CHECK-LABEL: @a_chain_needs_two_places
// CHECK-NEXT: %[[ARENA:.*]] = memref.alloc() : memref<128xi8>
// CHECK: memref.view %[[ARENA]][%c0]
// CHECK: memref.view %[[ARENA]][%c64]
// CHECK: memref.view %[[ARENA]][%c0{{.*}}]
// CHECK-NOT: memref.dealloc
func.func @a_chain_needs_two_places(%m: memref<16xf32>) {
  %a = memref.alloc() : memref<16xf32>
  %b = memref.alloc() : memref<16xf32>
  %c = memref.alloc() : memref<16xf32>
  linalg.exp ins(%m : memref<16xf32>) outs(%a : memref<16xf32>)
  linalg.negf ins(%a : memref<16xf32>) outs(%b : memref<16xf32>)
  memref.dealloc %a : memref<16xf32>
  linalg.exp ins(%b : memref<16xf32>) outs(%c : memref<16xf32>)
  memref.copy %c, %m : memref<16xf32> to memref<16xf32>
  return
}

// The next iteration reads %kept again, so %scratch may not take its place.
// CHECK-LABEL: @live_all_through_a_loop
// CHECK-NEXT: memref.alloc() : memref<128xi8>
func.func @live_all_through_a_loop(%m: memref<16xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %kept = memref.alloc() : memref<16xf32>
  memref.copy %m, %kept : memref<16xf32> to memref<16xf32>
  scf.for %i = %c0 to %c3 step %c1 {
    linalg.add ins(%m, %kept : memref<16xf32>, memref<16xf32>) outs(%m : memref<16xf32>)
    %scratch = memref.alloc() : memref<16xf32>
    linalg.tanh ins(%m : memref<16xf32>) outs(%scratch : memref<16xf32>)
    memref.copy %scratch, %m : memref<16xf32> to memref<16xf32>
  }
  return
}

// CHECK-LABEL: @escaping_through_a_branch
// CHECK-NOT: memref.view
func.func @escaping_through_a_branch(%m: memref<16xf32>, %which: i1) {
  %a = memref.alloc() : memref<16xf32>
  %b = memref.alloc() : memref<16xf32>
  linalg.exp ins(%m : memref<16xf32>) outs(%a : memref<16xf32>)
  linalg.negf ins(%m : memref<16xf32>) outs(%b : memref<16xf32>)
  %chosen = scf.if %which -> memref<16xf32> {
    scf.yield %a : memref<16xf32>
  } else {
    scf.yield %b : memref<16xf32>
  }
  memref.copy %chosen, %m : memref<16xf32> to memref<16xf32>
  return
}
