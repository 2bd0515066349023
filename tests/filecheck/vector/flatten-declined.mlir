// RUN: stepwell opt %s --passes=vector-flatten-transfers --split-input-file | filecheck %s
// RUN: stepwell opt %s --passes=vector-flatten-transfers --split-input-file --remarks 2>&1 | filecheck %s --check-prefix=REMARK

// CHECK-LABEL: func.func @transfers
// CHECK-NOT: collapse_shape
// CHECK-NOT: shape_cast
// REMARK-DAG: it covers only part of each row
// REMARK-DAG: the memref's strides leave gaps
// REMARK-DAG: it may be out of bounds
// REMARK-DAG: it transposes or broadcasts
// REMARK-DAG: it is masked
// REMARK-DAG: a tensor has no layout
func.func @transfers(%m: memref<4x4xi8>, %t: tensor<4x4xi8>, %k: vector<4x4xi1>)
    -> (vector<2x2xi8>, vector<4x2xi8>, vector<4x4xi8>, vector<4x4xi8>, vector<4x4xi8>, vector<4x4xi8>, vector<4x4xi8>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %pad = arith.constant 9 : i8
  %0 = vector.transfer_read %m[%c0, %c0], %pad : memref<4x4xi8>, vector<2x2xi8>
  %left = memref.subview %m[0, 0] [4, 2] [1, 1] : memref<4x4xi8> to memref<4x2xi8, strided<[4, 1]>>
  %1 = vector.transfer_read %left[%c0, %c0], %pad : memref<4x2xi8, strided<[4, 1]>>, vector<4x2xi8>
  %2 = vector.transfer_read %m[%c0, %c1], %pad : memref<4x4xi8>, vector<4x4xi8>
  %3 = vector.transfer_read %m[%c0, %c0], %pad {permutation_map = affine_map<(i, j) -> (j, i)>} : memref<4x4xi8>, vector<4x4xi8>
  %4 = vector.transfer_read %m[%c0, %c0], %pad, %k : memref<4x4xi8>, vector<4x4xi8>
  %5 = vector.mask %k { vector.transfer_read %m[%c0, %c0], %pad : memref<4x4xi8>, vector<4x4xi8> } : vector<4x4xi1> -> vector<4x4xi8>
  %6 = vector.transfer_read %t[%c0, %c0], %pad : tensor<4x4xi8>, vector<4x4xi8>
  return %0, %1, %2, %3, %4, %5, %6
      : vector<2x2xi8>, vector<4x2xi8>, vector<4x4xi8>, vector<4x4xi8>, vector<4x4xi8>, vector<4x4xi8>, vector<4x4xi8>
}

// -----

// CHECK-LABEL: func.func @scalable_one
// CHECK-NEXT: %[[SUM:.*]] = arith.addi %arg0, %arg1 : vector<[1]x8xi32>
// CHECK-NEXT: vector.shape_cast %[[SUM]] : vector<[1]x8xi32> to vector<[8]xi32>
// REMARK-DAG: declined 'arith.addi': the cast of its result does more than drop fixed unit dimensions
func.func @scalable_one(%a: vector<[1]x8xi32>, %b: vector<[1]x8xi32>) -> vector<[8]xi32> {
  %0 = arith.addi %a, %b : vector<[1]x8xi32>
  %1 = vector.shape_cast %0 : vector<[1]x8xi32> to vector<[8]xi32>
  return %1 : vector<[8]xi32>
}

// -----

// CHECK-LABEL: func.func @more_than_units
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.muli %arg0, %arg0 : vector<1x2x4xi32>
// CHECK-NEXT: vector.shape_cast %[[PRODUCT]] : vector<1x2x4xi32> to vector<8xi32>
// REMARK-DAG: declined 'arith.muli': the cast of its result does more than drop fixed unit dimensions
func.func @more_than_units(%a: vector<1x2x4xi32>) -> vector<8xi32> {
  %0 = arith.muli %a, %a : vector<1x2x4xi32>
  %1 = vector.shape_cast %0 : vector<1x2x4xi32> to vector<8xi32>
  return %1 : vector<8xi32>
}
