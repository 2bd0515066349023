// RUN: stepwell opt %s --passes=vector-lower --split-input-file | filecheck %s

// CHECK-LABEL: func.func @transpose_in_place
// CHECK: %[[TOP:.*]] = vector.load %arg0{{.*}} vector<2xf32>
// CHECK: %[[BOTTOM:.*]] = vector.load %arg0{{.*}} vector<2xf32>
// CHECK: %[[BOTH:.*]] = vector.shuffle %[[TOP]], %[[BOTTOM]] [0, 1, 2, 3]
// CHECK: vector.shuffle %[[BOTH]], %[[BOTH]] [0, 2, 1, 3]
// CHECK-COUNT-2: vector.store {{.*}} vector<2xf32>
func.func @transpose_in_place(%m: memref<4x4xf32>, %pad: f32) {
  %c1 = arith.constant 1 : index
  %0 = vector.transfer_read %m[%c1, %c1], %pad : memref<4x4xf32>, vector<2x2xf32>
  %1 = vector.transpose %0, [1, 0] : vector<2x2xf32> to vector<2x2xf32>
  vector.transfer_write %1, %m[%c1, %c1] : vector<2x2xf32>, memref<4x4xf32>
  return
}

// -----

// CHECK-LABEL: func.func @past_the_end
// CHECK: %[[INSIDE:.*]] = arith.cmpi ult, {{.*}} : vector<4xindex>
// CHECK: vector.maskedload %arg0[%c3], %[[INSIDE]]
func.func @past_the_end(%m: memref<5xi32>, %pad: i32) -> vector<4xi32> {
  %c3 = arith.constant 3 : index
  %0 = vector.transfer_read %m[%c3], %pad : memref<5xi32>, vector<4xi32>
  return %0 : vector<4xi32>
}

// -----

// CHECK-LABEL: func.func @round_a_loop
// CHECK: scf.for {{.*}} -> (vector<32xf64>)
// CHECK: arith.addf {{.*}} : vector<24xf64>
func.func @round_a_loop(%v: vector<3x8xf64>) -> vector<3x8xf64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %0 = scf.for %i = %c0 to %c3 step %c1 iter_args(%x = %v) -> vector<3x8xf64> {
    %1 = arith.addf %x, %v : vector<3x8xf64>
    scf.yield %1 : vector<3x8xf64>
  }
  return %0 : vector<3x8xf64>
}
