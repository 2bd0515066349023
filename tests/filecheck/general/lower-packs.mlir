// RUN: stepwell opt %s --passes=linalg-lower-packs | filecheck %s

// CHECK-LABEL: func.func @whole_tiles
// CHECK-NEXT: tensor.expand_shape {{.*}} into tensor<2x2x2x3xi32>
// CHECK-NEXT: linalg.transpose {{.*}} permutation = [0, 2, 1, 3]
func.func @whole_tiles(%x: tensor<4x6xi32>, %dest: tensor<2x2x2x3xi32>) -> tensor<2x2x2x3xi32> {
  %r = linalg.pack %x inner_dims_pos = [0, 1] inner_tiles = [2, 3] into %dest : tensor<4x6xi32> -> tensor<2x2x2x3xi32>
  return %r : tensor<2x2x2x3xi32>
}

// CHECK-LABEL: func.func @padded_and_permuted
// CHECK-NEXT: tensor.pad {{.*}} low[0, 0, 0] high[1, 0, 3]
// CHECK: linalg.transpose {{.*}} permutation = [2, 3, 0, 4, 1]
func.func @padded_and_permuted(%x: tensor<7x3x17xf32>, %z: f32, %dest: tensor<3x5x4x4x2xf32>) -> tensor<3x5x4x4x2xf32> {
  %r = linalg.pack %x padding_value(%z : f32) outer_dims_perm = [1, 2, 0] inner_dims_pos = [2, 0] inner_tiles = [4, 2] into %dest : tensor<7x3x17xf32> -> tensor<3x5x4x4x2xf32>
  return %r : tensor<3x5x4x4x2xf32>
}

// CHECK-LABEL: func.func @unpacked
// CHECK: linalg.transpose {{.*}} permutation = [2, 4, 0, 1, 3]
// CHECK-NEXT: tensor.collapse_shape {{.*}} into tensor<8x3x20xf32>
// CHECK-NEXT: tensor.extract_slice {{.*}} to tensor<7x3x17xf32>
func.func @unpacked(%x: tensor<3x5x4x4x2xf32>, %dest: tensor<7x3x17xf32>) -> tensor<7x3x17xf32> {
  %r = linalg.unpack %x outer_dims_perm = [1, 2, 0] inner_dims_pos = [2, 0] inner_tiles = [4, 2] into %dest : tensor<3x5x4x4x2xf32> -> tensor<7x3x17xf32>
  return %r : tensor<7x3x17xf32>
}

// CHECK-LABEL: func.func @no_tiles
// CHECK-NEXT: linalg.transpose
func.func @no_tiles(%x: tensor<2x3xi8>, %dest: tensor<3x2xi8>) -> (tensor<3x2xi8>, tensor<2x3xi8>) {
  %r = linalg.pack %x outer_dims_perm = [1, 0] inner_dims_pos = [] inner_tiles = [] into %dest : tensor<2x3xi8> -> tensor<3x2xi8>
  %s = linalg.unpack %dest outer_dims_perm = [1, 0] inner_dims_pos = [] inner_tiles = [] into %x : tensor<3x2xi8> -> tensor<2x3xi8>
  return %r, %s : tensor<3x2xi8>, tensor<2x3xi8>
}

// CHECK-LABEL: func.func @dynamic
// CHECK: tensor.pad {{.*}} high[%{{.*}}, 0]
// CHECK: tensor.extract_slice
func.func @dynamic(%given: tensor<7x2xi32>, %z: i32) -> (tensor<3x2x3xi32>, tensor<7x2xi32>) {
  %three = arith.constant 3 : index
  %x = tensor.cast %given : tensor<7x2xi32> to tensor<?x2xi32>
  %dest = tensor.empty(%three, %three) : tensor<?x2x?xi32>
  %packed = linalg.pack %x padding_value(%z : i32) inner_dims_pos = [0] inner_tiles = [%three] into %dest : tensor<?x2xi32> -> tensor<?x2x?xi32>
  %plain = linalg.unpack %packed inner_dims_pos = [0] inner_tiles = [%three] into %x : tensor<?x2x?xi32> -> tensor<?x2xi32>
  %r = tensor.cast %packed : tensor<?x2x?xi32> to tensor<3x2x3xi32>
  %s = tensor.cast %plain : tensor<?x2xi32> to tensor<7x2xi32>
  return %r, %s : tensor<3x2x3xi32>, tensor<7x2xi32>
}
