// RUN: stepwell opt %s --passes=vector-flatten-transfers --split-input-file | filecheck %s

// CHECK-LABEL: func.func @whole
// CHECK: %[[FLAT:.*]] = memref.collapse_shape %arg0 {{\[}}[0, 1, 2, 3]] : memref<5x4x3x2xi8> into memref<120xi8>
// CHECK: %[[READ:.*]] = vector.transfer_read %[[FLAT]]{{.*}} {in_bounds = [true]} : memref<120xi8>, vector<120xi8>
// CHECK: vector.shape_cast %[[READ]] : vector<120xi8> to vector<5x4x3x2xi8>
func.func @whole(%m: memref<5x4x3x2xi8>) -> vector<5x4x3x2xi8> {
  %c0 = arith.constant 0 : index
  %pad = arith.constant 0 : i8
  %v = vector.transfer_read %m[%c0, %c0, %c0, %c0], %pad : memref<5x4x3x2xi8>, vector<5x4x3x2xi8>
  return %v : vector<5x4x3x2xi8>
}

// -----

// CHECK: affine_map<(d0) -> (d0 * 3)>
// CHECK-LABEL: func.func @some_rows
// CHECK: %[[START:.*]] = affine.apply
// CHECK: %[[FLAT:.*]] = memref.collapse_shape %arg0 {{\[}}[0], [1, 2]] : memref<2x7x3xf32> into memref<2x21xf32>
// CHECK: %[[CAST:.*]] = vector.shape_cast %arg1 : vector<2x3xf32> to vector<6xf32>
// CHECK: vector.transfer_write %[[CAST]], %[[FLAT]][%c1, %[[START]]] {in_bounds = [true]}
func.func @some_rows(%m: memref<2x7x3xf32>, %v: vector<2x3xf32>, %any: i8) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %wide = arith.index_castui %any : i8 to index
  %row = arith.remui %wide, %c5 : index
  vector.transfer_write %v, %m[%c1, %row, %c0] {in_bounds = [true, true]} : vector<2x3xf32>, memref<2x7x3xf32>
  return
}

// -----

// Only the dimensions without gaps are collapsed.
// CHECK-LABEL: func.func @gaps_further_out
// CHECK: memref.collapse_shape %{{.*}} {{\[}}[0], [1, 2]] : {{.*}} into memref<2x6xi32, strided<[12, 1], offset: 3>>
// CHECK: vector.transfer_read {{.*}} vector<6xi32>
func.func @gaps_further_out(%m: memref<2x4x3xi32>) -> vector<1x2x3xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %pad = arith.constant 0 : i32
  %part = memref.subview %m[0, 1, 0] [2, 2, 3] [1, 1, 1] : memref<2x4x3xi32> to memref<2x2x3xi32, strided<[12, 3, 1], offset: 3>>
  %v = vector.transfer_read %part[%c1, %c0, %c0], %pad : memref<2x2x3xi32, strided<[12, 3, 1], offset: 3>>, vector<1x2x3xi32>
  return %v : vector<1x2x3xi32>
}

// -----

// CHECK-LABEL: func.func @unit_dimensions
// CHECK-NEXT: %[[A:.*]] = vector.shape_cast %arg0 : vector<8x1xi32> to vector<8xi32>
// CHECK-NEXT: %[[B:.*]] = vector.shape_cast %arg1 : vector<1x8xi32> to vector<8xi32>
// CHECK-NEXT: %[[SUM:.*]] = arith.addi %[[A]], %[[B]] : vector<8xi32>
// CHECK-NEXT: return %[[SUM]]
func.func @unit_dimensions(%a: vector<8x1xi32>, %b: vector<1x8xi32>) -> vector<8xi32> {
  %0 = vector.shape_cast %a : vector<8x1xi32> to vector<1x8xi32>
  %1 = arith.addi %0, %b : vector<1x8xi32>
  %2 = vector.shape_cast %1 : vector<1x8xi32> to vector<8xi32>
  return %2 : vector<8xi32>
}

// -----

// CHECK-LABEL: func.func @multiply_add
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.muli %arg0, %arg1 : vector<8xi32>
// CHECK-NEXT: %[[SUM:.*]] = arith.addi %[[PRODUCT]], %arg2 : vector<8xi32>
// CHECK-NEXT: return %[[SUM]]
func.func @multiply_add(%a: vector<8xi32>, %b: vector<8xi32>, %c: vector<8xi32>) -> vector<8xi32> {
  %0 = vector.shape_cast %a : vector<8xi32> to vector<1x8xi32>
  %1 = vector.shape_cast %b : vector<8xi32> to vector<1x8xi32>
  %2 = vector.shape_cast %c : vector<8xi32> to vector<1x8xi32>
  %3 = arith.muli %0, %1 : vector<1x8xi32>
  %4 = arith.addi %3, %2 : vector<1x8xi32>
  %5 = vector.shape_cast %4 : vector<1x8xi32> to vector<8xi32>
  return %5 : vector<8xi32>
}

// -----

// CHECK-LABEL: func.func @beside_scalable
// CHECK-NEXT: %[[A:.*]] = vector.shape_cast %arg0 : vector<8x[2]x1xf32> to vector<8x[2]xf32>
// CHECK-NEXT: %[[B:.*]] = vector.shape_cast %arg1 : vector<1x8x[2]xf32> to vector<8x[2]xf32>
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.mulf %[[A]], %[[B]] : vector<8x[2]xf32>
// CHECK-NEXT: return %[[PRODUCT]]
func.func @beside_scalable(%a: vector<8x[2]x1xf32>, %b: vector<1x8x[2]xf32>) -> vector<8x[2]xf32> {
  %0 = vector.shape_cast %a : vector<8x[2]x1xf32> to vector<1x8x[2]xf32>
  %1 = arith.mulf %0, %b : vector<1x8x[2]xf32>
  %2 = vector.shape_cast %1 : vector<1x8x[2]xf32> to vector<8x[2]xf32>
  return %2 : vector<8x[2]xf32>
}

// -----

// Element types change, a scalar condition stays, and an op with another user is not computed twice.
// CHECK-LABEL: func.func @any_elementwise_op
// CHECK: %[[WIDE:.*]] = arith.sitofp %{{.*}} : vector<4xi8> to vector<4xf32>
// CHECK: %[[BACK:.*]] = vector.shape_cast %[[WIDE]] : vector<4xf32> to vector<4x1xf32>
// CHECK: %[[CHOSEN:.*]] = arith.select %arg2, %[[WIDE]], %{{.*}} : vector<4xf32>
// CHECK: %[[LESS:.*]] = arith.cmpf olt, %[[CHOSEN]], %[[WIDE]] : vector<4xf32>
// CHECK-NEXT: return %[[LESS]], %[[BACK]]
func.func @any_elementwise_op(%a: vector<4x1xi8>, %b: vector<4x1xf32>, %p: i1) -> (vector<4xi1>, vector<4x1xf32>) {
  %0 = arith.sitofp %a : vector<4x1xi8> to vector<4x1xf32>
  %1 = arith.select %p, %0, %b : vector<4x1xf32>
  %2 = arith.cmpf olt, %1, %0 : vector<4x1xf32>
  %3 = vector.shape_cast %2 : vector<4x1xi1> to vector<4xi1>
  return %3, %0 : vector<4xi1>, vector<4x1xf32>
}
