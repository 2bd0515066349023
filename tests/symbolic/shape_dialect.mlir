// Programs in the forms that TensorFlow's exports take.

func.func @add(%x: tensor<?x?xf32>, %y: tensor<?xf32>) -> tensor<?x?xf32> {
  %0 = shape.shape_of %x : tensor<?x?xf32> -> tensor<2xindex>
  %1 = shape.shape_of %y : tensor<?xf32> -> tensor<?xindex>
  %2 = shape.cstr_broadcastable %0, %1 : tensor<2xindex>, tensor<?xindex>
  %3 = shape.assuming %2 -> (tensor<?x?xf32>) {
    %4 = shape.broadcast %0, %1 : tensor<2xindex>, tensor<?xindex> -> tensor<?xindex>
    %5 = tensor.cast %4 : tensor<?xindex> to tensor<2xindex>
    %6 = "mhlo.dynamic_broadcast_in_dim"(%x, %5) {broadcast_dimensions = dense<[0, 1]> : tensor<2xi64>} : (tensor<?x?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
    %7 = stablehlo.dynamic_broadcast_in_dim %y, %5, dims = [1] : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
    %8 = mhlo.add %6, %7 : tensor<?x?xf32>
    shape.assuming_yield %8 : tensor<?x?xf32>
  }
  return %3 : tensor<?x?xf32>
}

// -----

func.func @implicit_add(%x: tensor<?x?xf32>, %y: tensor<?xf32>) -> tensor<?x?xf32> {
  %0 = chlo.broadcast_add %x, %y {broadcast_dimensions = array<i64: 1>} : (tensor<?x?xf32>, tensor<?xf32>) -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}

// -----

func.func @add_in_a_loop(%x: tensor<?x?xf32>, %y: tensor<?xf32>) -> tensor<?x?xf32> {
  %first = stablehlo.constant dense<true> : tensor<i1>
  %r:2 = stablehlo.while(%more = %first, %sum = %x) : tensor<i1>, tensor<?x?xf32>
  cond {
    stablehlo.return %more : tensor<i1>
  } do {
    %0 = shape.shape_of %sum : tensor<?x?xf32> -> tensor<2xindex>
    %1 = shape.shape_of %y : tensor<?xf32> -> tensor<1xindex>
    %2 = shape.broadcast %0, %1 : tensor<2xindex>, tensor<1xindex> -> tensor<2xindex>
    %3 = stablehlo.dynamic_broadcast_in_dim %y, %2, dims = [1] : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
    %4 = stablehlo.add %sum, %3 : tensor<?x?xf32>
    %5 = stablehlo.not %more : tensor<i1>
    stablehlo.return %5, %4 : tensor<i1>, tensor<?x?xf32>
  }
  return %r#1 : tensor<?x?xf32>
}

// -----

func.func @batch_matmul(%x: tensor<?x?x4xf32>, %w: tensor<4x5xf32>, %bias: tensor<5xf32>) -> tensor<?x?x5xf32> {
  %matrix = shape.const_shape [4, 5] : !shape.shape
  %row = shape.const_shape [5] : tensor<1xindex>
  %two = arith.constant -2 : index
  %0 = shape.shape_of %x : tensor<?x?x4xf32> -> tensor<3xindex>
  %head, %tail = "shape.split_at"(%0, %two) : (tensor<3xindex>, index) -> (!shape.shape, !shape.shape)
  %1 = shape.concat %head, %matrix : !shape.shape, !shape.shape -> !shape.shape
  %2 = shape.to_extent_tensor %1 : !shape.shape -> tensor<3xindex>
  %3 = stablehlo.dynamic_broadcast_in_dim %w, %2, dims = [1, 2] : (tensor<4x5xf32>, tensor<3xindex>) -> tensor<?x4x5xf32>
  %4 = stablehlo.dot_general %x, %3, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<?x?x4xf32>, tensor<?x4x5xf32>) -> tensor<?x?x5xf32>
  %5 = shape.shape_of %4 : tensor<?x?x5xf32> -> tensor<3xindex>
  %6 = shape.broadcast %5, %row : tensor<3xindex>, tensor<1xindex> -> tensor<3xindex>
  %7 = stablehlo.dynamic_broadcast_in_dim %bias, %6, dims = [2] : (tensor<5xf32>, tensor<3xindex>) -> tensor<?x?x5xf32>
  %8 = stablehlo.add %4, %7 : tensor<?x?x5xf32>
  return %8 : tensor<?x?x5xf32>
}

// -----

func.func @mean(%x: tensor<?x?xf32>) -> tensor<?x1xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<?x?xf32>, tensor<f32>) -> tensor<?xf32>
  %0 = shape.shape_of %x : tensor<?x?xf32> -> tensor<2xindex>
  %1 = tensor.extract %0[%c1] : tensor<2xindex>
  %2 = arith.index_cast %1 : index to i64
  %3 = tensor.from_elements %2 : tensor<i64>
  %4 = stablehlo.convert %3 : (tensor<i64>) -> tensor<f32>
  %5 = chlo.broadcast_divide %sum, %4 : (tensor<?xf32>, tensor<f32>) -> tensor<?xf32>
  %6 = shape.dim %x, %c0 : tensor<?x?xf32>, index -> index
  %7 = tensor.from_elements %6, %c1 : tensor<2xindex>
  %8 = stablehlo.dynamic_reshape %5, %7 : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x1xf32>
  return %8 : tensor<?x1xf32>
}

// -----

func.func @flatten(%x: tensor<?x?x4xf32>) -> tensor<?x?xf32> {
  %open = stablehlo.constant dense<-1> : tensor<1xi32>
  %0 = shape.shape_of %x : tensor<?x?x4xf32> -> tensor<3xindex>
  %1 = arith.index_cast %0 : tensor<3xindex> to tensor<3xi32>
  %2 = stablehlo.slice %1 [0:1] : (tensor<3xi32>) -> tensor<1xi32>
  %3 = stablehlo.concatenate %2, %open, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %4 = shape.num_elements %0 : tensor<3xindex> -> index
  %5 = mhlo.cstr_reshapable %4, %3 : index, tensor<2xi32>
  %6 = shape.assuming %5 -> (tensor<?x?xf32>) {
    %7 = mhlo.compute_reshape_shape %4, %3 : (index, tensor<2xi32>) -> tensor<2xi32>
    %8 = stablehlo.dynamic_reshape %x, %7 : (tensor<?x?x4xf32>, tensor<2xi32>) -> tensor<?x?xf32>
    shape.assuming_yield %8 : tensor<?x?xf32>
  }
  return %6 : tensor<?x?xf32>
}

// -----

func.func private @count(%shape: !shape.shape) -> !shape.size {
  %one = shape.const_size 1
  %0 = shape.reduce(%shape, %one) : !shape.shape -> !shape.size {
  ^bb0(%axis: index, %size: !shape.size, %product: !shape.size):
    %1 = shape.mul %product, %size : !shape.size, !shape.size -> !shape.size
    shape.yield %1 : !shape.size
  }
  return %0 : !shape.size
}

func.func @sizes(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>) -> (tensor<?xf32>, tensor<4xindex>, tensor<2xindex>, i1, i1) {
  %c1 = arith.constant 1 : index
  %a = shape.shape_of %x : tensor<?x?xf32> -> !shape.shape
  %b = shape.shape_of %y : tensor<?x?xf32> -> tensor<2xindex>
  %same = shape.cstr_eq %a, %b : !shape.shape, tensor<2xindex>
  %other = shape.from_extent_tensor %b : tensor<2xindex>
  %met = shape.meet %a, %other, error = "x and y differ" : !shape.shape, !shape.shape -> !shape.shape
  %any = shape.any %met, %other : !shape.shape, !shape.shape -> !shape.shape
  %equal = shape.shape_eq %a, %any : !shape.shape, !shape.shape
  %required = shape.cstr_require %equal, "the shapes are equal"
  %fine = shape.const_witness true
  %all = shape.assuming_all %same, %required, %fine
  shape.assuming %all {
  }
  %count = func.call @count(%any) : (!shape.shape) -> !shape.size
  %n = shape.size_to_index %count : !shape.size
  %narrow = arith.index_cast %n : index to i32
  %flat = tensor.from_elements %narrow : tensor<1xi32>
  %sum = stablehlo.add %x, %y : tensor<?x?xf32>
  %r = stablehlo.dynamic_reshape %sum, %flat : (tensor<?x?xf32>, tensor<1xi32>) -> tensor<?xf32>
  %rank = shape.rank %b : tensor<2xindex> -> index
  %width = shape.get_extent %b, %c1 : tensor<2xindex>, index -> index
  %more = shape.add %width, %rank : index, index -> index
  %half = shape.div %n, %rank : index, index -> index
  %size = shape.index_to_size %half
  %least = shape.min %size, %count : !shape.size, !shape.size -> !shape.size
  %listed = shape.from_extents %more, %least, %count, %rank : index, !shape.size, !shape.size, index
  %numbers = shape.to_extent_tensor %listed : !shape.shape -> tensor<4xindex>
  %given = stablehlo.constant dense<[3, 1]> : tensor<2xi32>
  %column = shape.value_as_shape %given : tensor<2xi32> -> !shape.shape
  %larger = shape.max %a, %column : !shape.shape, !shape.shape -> !shape.shape
  %extents = shape.to_extent_tensor %larger : !shape.shape -> tensor<2xindex>
  %fits = shape.is_broadcastable %a, %column : !shape.shape, !shape.shape
  %is_column = shape.shape_eq %a, %column : !shape.shape, !shape.shape
  return %r, %numbers, %extents, %fits, %is_column : tensor<?xf32>, tensor<4xindex>, tensor<2xindex>, i1, i1
}
