// RUN: stepwell opt %s --passes=linalg-to-loops | filecheck %s

// CHECK-LABEL: @dynamic_matvec
// CHECK: scf.for %[[I:.*]] = %{{.*}} to %dim step
// CHECK: scf.for %[[K:.*]] = %{{.*}} to %c7 step
// CHECK: memref.load %arg0[%[[I]], %[[K]]]
// CHECK: memref.store %{{.*}}, %arg2[%[[I]]]
func.func @dynamic_matvec(%a: memref<?x?xi32>, %x: memref<7xi32>, %y: memref<?xi32>) {
  linalg.matvec ins(%a, %x : memref<?x?xi32>, memref<7xi32>) outs(%y : memref<?xi32>)
  return
}

// CHECK-LABEL: @any_map
// CHECK: affine.apply
// CHECK-NOT: linalg.
// CHECK: return
func.func @any_map(%x: memref<3x4xi64>, %s: i64, %y: memref<1x12xi64>) {
  linalg.generic {indexing_maps = [affine_map<(u, i) -> (i floordiv 4, 3 - i mod 4)>, affine_map<(u, i) -> ()>, affine_map<(u, i) -> (u, i)>], iterator_types = ["parallel", "parallel"]} ins(%x, %s : memref<3x4xi64>, i64) outs(%y : memref<1x12xi64>) {
  ^bb0(%a: i64, %b: i64, %out: i64):
    %i = linalg.index 1 : index
    %n = arith.index_cast %i : index to i64
    %p = arith.muli %a, %n : i64
    %t = arith.addi %p, %b : i64
    linalg.yield %t : i64
  }
  return
}

// CHECK-LABEL: @on_tensors
// CHECK-NEXT: linalg.fill
func.func @on_tensors(%x: f32, %t: tensor<3xf32>) -> tensor<3xf32> {
  %0 = linalg.fill ins(%x : f32) outs(%t : tensor<3xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
