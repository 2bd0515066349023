// RUN: stepwell opt %s --passes=outline-layers | filecheck %s
// RUN: stepwell opt %s --passes=outline-layers,stablehlo-to-linalg,linalg-fuse,form-kernels,bufferize,outline-kernels,inline-layers | filecheck %s --check-prefix=INLINED
// VALUES: tolerance=1e-5

!x = tensor<3x2xf32>
!w = tensor<2x2xf32>

// CHECK-LABEL: func.func private @layer_0(%arg0: index, %arg1: tensor<3x2xf32>)
// CHECK-SAME: stepwell.layer
// CHECK: %[[W:.*]] = "stepwell.choose"(%arg0, %{{.*}}, %{{.*}}, %{{.*}})
// CHECK-NEXT: stablehlo.dot_general %arg1, %[[W]]
// CHECK-LABEL: @three_alike
// CHECK: %[[FIRST:.*]] = call @layer_0(%c0, %arg0)
// CHECK: %[[SECOND:.*]] = call @layer_0(%c1, %[[FIRST]])
// CHECK: %[[THIRD:.*]] = call @layer_0(%c2, %[[SECOND]])
// CHECK-NEXT: return %[[THIRD]]

// The layer's kernel is then called once for each repeat, with that repeat's weights.
// INLINED-NOT: @layer_0
// INLINED-LABEL: @three_alike
// INLINED: memref.get_global @constant[[FIRST:[0-9]+]]
// INLINED: call @[[KERNEL:contraction_[0-9]+]](
// INLINED-NOT: @constant[[FIRST]] :
// INLINED: call @[[KERNEL]](
// INLINED-NOT: @constant[[FIRST]] :
// INLINED: call @[[KERNEL]](
// INLINED-NOT: stepwell.choose
func.func @three_alike(%x: !x) -> !x {
  %w0 = stablehlo.constant dense<[[-0.5, -0.75], [0.0, -0.75]]> : !w
  %w1 = stablehlo.constant dense<[[0.75, 0.75], [0.75, 0.5]]> : !w
  %w2 = stablehlo.constant dense<[[-0.25, -0.75], [0.75, -1.0]]> : !w
  %p0 = stablehlo.dot_general %x, %w0, contracting_dims = [1] x [0] : (!x, !w) -> !x
  %a0 = stablehlo.tanh %p0 : !x
  %b0 = stablehlo.negate %a0 : !x
  %c0 = stablehlo.exponential %b0 : !x
  %d0 = stablehlo.sqrt %c0 : !x
  %e0 = stablehlo.sine %d0 : !x
  %f0 = stablehlo.abs %e0 : !x
  %y0 = stablehlo.add %x, %f0 : !x
  %p1 = stablehlo.dot_general %y0, %w1, contracting_dims = [1] x [0] : (!x, !w) -> !x
  %a1 = stablehlo.tanh %p1 : !x
  %b1 = stablehlo.negate %a1 : !x
  %c1 = stablehlo.exponential %b1 : !x
  %d1 = stablehlo.sqrt %c1 : !x
  %e1 = stablehlo.sine %d1 : !x
  %f1 = stablehlo.abs %e1 : !x
  %y1 = stablehlo.add %y0, %f1 : !x
  %p2 = stablehlo.dot_general %y1, %w2, contracting_dims = [1] x [0] : (!x, !w) -> !x
  %a2 = stablehlo.tanh %p2 : !x
  %b2 = stablehlo.negate %a2 : !x
  %c2 = stablehlo.exponential %b2 : !x
  %d2 = stablehlo.sqrt %c2 : !x
  %e2 = stablehlo.sine %d2 : !x
  %f2 = stablehlo.abs %e2 : !x
  %y2 = stablehlo.add %y1, %f2 : !x
  return %y2 : !x
}

// The second has a cosine, and two repeats are too few.
// CHECK-NOT: func.func private
// CHECK-LABEL: @one_differs
// CHECK-NOT: call
func.func @one_differs(%x: !x, %w: !w) -> !x {
  %p0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!x, !w) -> !x
  %a0 = stablehlo.tanh %p0 : !x
  %b0 = stablehlo.negate %a0 : !x
  %c0 = stablehlo.exponential %b0 : !x
  %d0 = stablehlo.sqrt %c0 : !x
  %e0 = stablehlo.sine %d0 : !x
  %f0 = stablehlo.abs %e0 : !x
  %y0 = stablehlo.add %x, %f0 : !x
  %p1 = stablehlo.dot_general %y0, %w, contracting_dims = [1] x [0] : (!x, !w) -> !x
  %a1 = stablehlo.tanh %p1 : !x
  %b1 = stablehlo.negate %a1 : !x
  %c1 = stablehlo.exponential %b1 : !x
  %d1 = stablehlo.sqrt %c1 : !x
  %e1 = stablehlo.cosine %d1 : !x
  %f1 = stablehlo.abs %e1 : !x
  %y1 = stablehlo.add %y0, %f1 : !x
  %p2 = stablehlo.dot_general %y1, %w, contracting_dims = [1] x [0] : (!x, !w) -> !x
  %a2 = stablehlo.tanh %p2 : !x
  %b2 = stablehlo.negate %a2 : !x
  %c2 = stablehlo.exponential %b2 : !x
  %d2 = stablehlo.sqrt %c2 : !x
  %e2 = stablehlo.sine %d2 : !x
  %f2 = stablehlo.abs %e2 : !x
  %y2 = stablehlo.add %y1, %f2 : !x
  return %y2 : !x
}
