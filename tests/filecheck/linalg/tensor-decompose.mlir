// RUN: stepwell opt %s --passes=tensor-decompose | filecheck %s

// CHECK-LABEL: @pad
// CHECK: %[[FILL:.*]] = linalg.fill ins(%arg1 : f32)
// CHECK: tensor.insert_slice %arg0 into %[[FILL]][1, %arg2] [2, 3] [1, 1]
func.func @pad(%x: tensor<2x3xf32>, %v: f32, %n: index) -> tensor<4x?xf32> {
  %0 = tensor.pad %x low[1, %n] high[1, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %v : f32
  } : tensor<2x3xf32> to tensor<4x?xf32>
  return %0 : tensor<4x?xf32>
}

// CHECK-LABEL: @pad_with_positions
// CHECK: linalg.index 0
// CHECK: tensor.insert_slice
func.func @pad_with_positions(%x: tensor<3xindex>) -> tensor<7xindex> {
  %0 = tensor.pad %x low[2] high[2] {
  ^bb0(%i: index):
    tensor.yield %i : index
  } : tensor<3xindex> to tensor<7xindex>
  return %0 : tensor<7xindex>
}

// CHECK-LABEL: @concat
// CHECK: tensor.empty
// CHECK: tensor.insert_slice %arg0 into %{{.*}}[0, 0]
// CHECK: tensor.insert_slice %arg1 into %{{.*}}[0, %dim]
func.func @concat(%x: tensor<2x?xi8>, %y: tensor<2x3xi8>) -> tensor<2x?xi8> {
  %0 = tensor.concat dim(1) %x, %y : (tensor<2x?xi8>, tensor<2x3xi8>) -> tensor<2x?xi8>
  return %0 : tensor<2x?xi8>
}

// CHECK-LABEL: @elementwise
// CHECK: linalg.fill
// CHECK: arith.select %in, %{{.*}}, %{{.*}} : f32
// CHECK: arith.bitcast %in : f32 to i32
func.func @elementwise(%c: i1, %v: f32, %x: tensor<5xf32>) -> tensor<5xi32> {
  %0 = tensor.splat %v : tensor<5xf32>
  %1 = arith.select %c, %0, %x : tensor<5xf32>
  %2 = tensor.bitcast %1 : tensor<5xf32> to tensor<5xi32>
  return %2 : tensor<5xi32>
}

// CHECK-LABEL: @static_reshape
// CHECK: tensor.collapse_shape %arg0 {{\[\[}}0], [1, 2]] : tensor<5x2x6xf32> into tensor<5x12xf32>
// CHECK: tensor.expand_shape
func.func @static_reshape(%x: tensor<5x2x6xf32>) -> tensor<5x4x3xf32> {
  %shape = arith.constant dense<[5, 4, 3]> : tensor<3xi32>
  %0 = tensor.reshape %x(%shape) : (tensor<5x2x6xf32>, tensor<3xi32>) -> tensor<5x4x3xf32>
  return %0 : tensor<5x4x3xf32>
}

// CHECK-LABEL: @dynamic_collapse
// CHECK: tensor.extract %arg0
func.func @dynamic_collapse(%x: tensor<?x3x?xf32>) -> tensor<?xf32> {
  %0 = tensor.collapse_shape %x [[0, 1, 2]] : tensor<?x3x?xf32> into tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: @softmax
// CHECK: arith.maximumf
// CHECK: math.exp
// CHECK: arith.divf
func.func @softmax(%x: tensor<3x5x2xf32>) -> tensor<3x5x2xf32> {
  %0 = linalg.softmax dimension(1) ins(%x : tensor<3x5x2xf32>) outs(%x : tensor<3x5x2xf32>) -> tensor<3x5x2xf32>
  return %0 : tensor<3x5x2xf32>
}
