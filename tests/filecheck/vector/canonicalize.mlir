// RUN: stepwell opt %s --passes=canonicalize,cse --split-input-file | filecheck %s

// CHECK-LABEL: func.func @chains
// CHECK-NEXT: %[[T:.*]] = vector.transpose %arg0, [2, 1, 0] : vector<2x3x4xi32> to vector<4x3x2xi32>
// CHECK-NEXT: %[[B:.*]] = vector.broadcast %arg1 : i32 to vector<4x2xi32>
// CHECK-NEXT: %[[E:.*]] = vector.extract %arg0[1, 2, 3] : i32 from vector<2x3x4xi32>
// CHECK-NEXT: return %[[T]], %arg0, %[[B]], %[[E]], %arg1
func.func @chains(%v: vector<2x3x4xi32>, %s: i32) -> (vector<4x3x2xi32>, vector<2x3x4xi32>, vector<4x2xi32>, i32, i32) {
  %c2 = arith.constant 2 : index
  %0 = vector.transpose %v, [1, 2, 0] : vector<2x3x4xi32> to vector<3x4x2xi32>
  %1 = vector.transpose %0, [1, 0, 2] : vector<3x4x2xi32> to vector<4x3x2xi32>
  %2 = vector.shape_cast %v : vector<2x3x4xi32> to vector<24xi32>
  %3 = vector.shape_cast %2 : vector<24xi32> to vector<2x3x4xi32>
  %4 = vector.splat %s : vector<8xi32>
  %5 = vector.shape_cast %4 : vector<8xi32> to vector<4x2xi32>
  %6 = vector.extract %v[1] : vector<3x4xi32> from vector<2x3x4xi32>
  %7 = vector.extract %6[%c2, 3] : i32 from vector<3x4xi32>
  %8 = vector.insert %s, %v[0, 0, 1] : i32 into vector<2x3x4xi32>
  %9 = vector.extract %8[0, 0, 1] : i32 from vector<2x3x4xi32>
  return %1, %3, %5, %7, %9 : vector<4x3x2xi32>, vector<2x3x4xi32>, vector<4x2xi32>, i32, i32
}

// -----

// CHECK-LABEL: func.func @masks
// CHECK: %[[SOME:.*]] = vector.constant_mask [3] : vector<4xi1>
// CHECK: %[[ALL:.*]] = vector.reduction <add>, %arg0
// CHECK: %[[PART:.*]] = vector.mask %[[SOME]] { vector.reduction <add>, %arg0
// CHECK: return %[[ALL]], %[[PART]]
func.func @masks(%v: vector<4xi32>) -> (i32, i32) {
  %c3 = arith.constant 3 : index
  %c9 = arith.constant 9 : index
  %some = vector.create_mask %c3 : vector<4xi1>
  %all = vector.create_mask %c9 : vector<4xi1>
  %0 = vector.mask %all { vector.reduction <add>, %v : vector<4xi32> into i32 } : vector<4xi1> -> i32
  %1 = vector.mask %some { vector.reduction <add>, %v : vector<4xi32> into i32 } : vector<4xi1> -> i32
  return %0, %1 : i32, i32
}

// -----

// A read of another place is not forwarded.
// CHECK-LABEL: func.func @forwarding
// CHECK: %[[WRITTEN:.*]] = vector.transfer_write %arg1, %arg0[%c0] {in_bounds = [true]}
// CHECK: %[[SHIFTED:.*]] = vector.transfer_read %[[WRITTEN]][%c1]
// CHECK: return %arg1, %[[SHIFTED]]
func.func @forwarding(%t: tensor<8xf32>, %v: vector<4xf32>, %pad: f32) -> (vector<4xf32>, vector<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = vector.transfer_write %v, %t[%c0] : vector<4xf32>, tensor<8xf32>
  %1 = vector.transfer_read %0[%c0], %pad : tensor<8xf32>, vector<4xf32>
  %2 = vector.transfer_read %0[%c1], %pad : tensor<8xf32>, vector<4xf32>
  return %1, %2 : vector<4xf32>, vector<4xf32>
}
