module {
  sdy.mesh @mesh = <["x"=2, "y"=1]>
  func.func @elementwise(%x: tensor<2x3xf32>, %i: tensor<2x3xi32>, %s: tensor<f32>, %d: tensor<?x3xf32>) {
    %0 = stablehlo.add %x, %x : tensor<2x3xf32>
    %1 = stablehlo.subtract %x, %d : (tensor<2x3xf32>, tensor<?x3xf32>) -> tensor<2x3xf32>
    %2 = stablehlo.exponential %x {result_accuracy = #stablehlo.result_accuracy<mode = #stablehlo.result_accuracy_mode<HIGHEST>>} : tensor<2x3xf32>
    %3 = stablehlo.shift_left %i, %i : tensor<2x3xi32>
    %4 = stablehlo.compare LT, %x, %x, TOTALORDER : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xi1>
    %5 = stablehlo.compare EQ, %i, %i : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi1>
    %6 = stablehlo.select %4, %x, %x : tensor<2x3xi1>, tensor<2x3xf32>
    %7 = stablehlo.clamp %s, %x, %s : (tensor<f32>, tensor<2x3xf32>, tensor<f32>) -> tensor<2x3xf32>
    %8 = stablehlo.complex %x, %x : tensor<2x3xcomplex<f32>>
    %9 = stablehlo.abs %8 : (tensor<2x3xcomplex<f32>>) -> tensor<2x3xf32>
    %10 = stablehlo.convert %x : (tensor<2x3xf32>) -> tensor<2x3xui8>
    %11 = stablehlo.bitcast_convert %x : (tensor<2x3xf32>) -> tensor<2x3x4xi8>
    %12 = stablehlo.is_finite %x : (tensor<2x3xf32>) -> tensor<2x3xi1>
    %13 = stablehlo.reduce_precision %x, format = e5m10 : tensor<2x3xf32>
    %14 = stablehlo.imag %8 : (tensor<2x3xcomplex<f32>>) -> tensor<2x3xf32>
    return
  }
  func.func @movement(%x: tensor<2x3xf32>, %i: tensor<i32>, %s: tensor<f32>, %n: tensor<2xi32>) {
    %c = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
    %f = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %0 = stablehlo.iota dim = 1 : tensor<2x3xf32>
    %1 = stablehlo.dynamic_iota %n, dim = 0 : (tensor<2xi32>) -> tensor<?x?xi32>
    %2 = stablehlo.broadcast_in_dim %x, dims = [2, 0] : (tensor<2x3xf32>) -> tensor<3x4x2xf32>
    %3 = stablehlo.dynamic_broadcast_in_dim %s, %n, dims = [] : (tensor<f32>, tensor<2xi32>) -> tensor<?x2xf32>
    %4 = stablehlo.broadcast %x, sizes = [5] : (tensor<2x3xf32>) -> tensor<5x2x3xf32>
    %5 = stablehlo.reshape %x : (tensor<2x3xf32>) -> tensor<6xf32>
    %6 = stablehlo.dynamic_reshape %x, %n : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<?x?xf32>
    %7 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
    %8 = stablehlo.reverse %x, dims = [1] : tensor<2x3xf32>
    %9 = stablehlo.concatenate %x, %x, dim = 0 : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<4x3xf32>
    %10 = stablehlo.slice %x [0:1, 0:3:2] : (tensor<2x3xf32>) -> tensor<1x2xf32>
    %11 = stablehlo.dynamic_slice %x, %i, %i, sizes = [1, 2] : (tensor<2x3xf32>, tensor<i32>, tensor<i32>) -> tensor<1x2xf32>
    %12 = stablehlo.dynamic_update_slice %x, %11, %i, %i : (tensor<2x3xf32>, tensor<1x2xf32>, tensor<i32>, tensor<i32>) -> tensor<2x3xf32>
    %13 = stablehlo.real_dynamic_slice %x, %n, %n, %n : (tensor<2x3xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<?x?xf32>
    %14 = stablehlo.pad %x, %s, low = [-1, 0], high = [1, 0], interior = [0, 1] : (tensor<2x3xf32>, tensor<f32>) -> tensor<2x5xf32>
    %15 = stablehlo.dynamic_pad %x, %s, %n, %n, %n : (tensor<2x3xf32>, tensor<f32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<?x?xf32>
    %16 = stablehlo.get_dimension_size %x, dim = 1 : (tensor<2x3xf32>) -> tensor<i32>
    %17 = stablehlo.set_dimension_size %x, %i, dim = 1 : (tensor<2x3xf32>, tensor<i32>) -> tensor<2x?xf32, #stablehlo.bounds<?, 3>>
    return
  }
  func.func @indexing(%x: tensor<2x5x3xf32>, %i: tensor<2x4x1xi32>, %u: tensor<2x4x3xf32>, %n: tensor<3xi32>) {
    %0 = "stablehlo.gather"(%x, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [2], collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 2>, slice_sizes = array<i64: 1, 1, 3>}> : (tensor<2x5x3xf32>, tensor<2x4x1xi32>) -> tensor<2x4x3xf32>
    %1 = "stablehlo.dynamic_gather"(%x, %i, %n) <{dimension_numbers = #stablehlo.gather<offset_dims = [2, 3], collapsed_slice_dims = [1], start_index_map = [1], index_vector_dim = 2>}> : (tensor<2x5x3xf32>, tensor<2x4x1xi32>, tensor<3xi32>) -> tensor<2x4x?x?xf32>
    %2 = "stablehlo.scatter"(%x, %i, %u) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [2], inserted_window_dims = [1], input_batching_dims = [0], scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [1], index_vector_dim = 2>, unique_indices = true}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      stablehlo.return %b : tensor<f32>
    }) : (tensor<2x5x3xf32>, tensor<2x4x1xi32>, tensor<2x4x3xf32>) -> tensor<2x5x3xf32>
    %3 = "stablehlo.torch_index_select"(%x, %i) <{batch_dims = 1 : i64, dim = 1 : i64}> : (tensor<2x5x3xf32>, tensor<2x4x1xi32>) -> tensor<2x4x1x3xf32>
    return
  }
  func.func @contractions(%x: tensor<2x4x6xf32>, %y: tensor<2x6x4xbf16>, %m: tensor<4x4xf32>, %k: tensor<3x3x8xf32>, %p: tensor<1x2xi32>) {
    %0 = stablehlo.dot_general %x, %y, batching_dims = [0] x [0], contracting_dims = [2] x [1], precision = [HIGH, DEFAULT] : (tensor<2x4x6xf32>, tensor<2x6x4xbf16>) -> tensor<2x4x4xf32>
    %1 = stablehlo.dot_general %m, %m, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, allow_imprecise_accumulation = false> : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %2 = stablehlo.dot %m, %m : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    %3 = stablehlo.einsum %x, %m, config = "abc,bd->acd" : (tensor<2x4x6xf32>, tensor<4x4xf32>) -> tensor<2x6x4xf32>
    %4 = stablehlo.unary_einsum %m, config = "ab->b" : (tensor<4x4xf32>) -> tensor<4xf32>
    %5 = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[f, b, 0], window = {stride = [2], pad = [[1, 2]], lhs_dilate = [2], rhs_dilate = [1], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 2 : i64} : (tensor<2x4x6xf32>, tensor<3x3x8xf32>) -> tensor<8x2x4xf32>
    %6 = "stablehlo.dynamic_conv"(%x, %k, %p) <{batch_group_count = 1 : i64, dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, feature_group_count = 2 : i64}> : (tensor<2x4x6xf32>, tensor<3x3x8xf32>, tensor<1x2xi32>) -> tensor<2x?x8xf32>
    return
  }
  func.func @reductions(%x: tensor<4x6xf32>, %i: tensor<4x6xi32>, %s: tensor<f32>, %z: tensor<i32>) {
    %0 = stablehlo.reduce(%x init: %s) applies stablehlo.maximum across dimensions = [1] : (tensor<4x6xf32>, tensor<f32>) -> tensor<4xf32>
    %1:2 = stablehlo.reduce(%x init: %s), (%i init: %z) across dimensions = [0] : (tensor<4x6xf32>, tensor<4x6xi32>, tensor<f32>, tensor<i32>) -> (tensor<6xf32>, tensor<6xi32>)
     reducer(%a: tensor<f32>, %c: tensor<f32>) (%b: tensor<i32>, %d: tensor<i32>)  {
      stablehlo.return %a, %d : tensor<f32>, tensor<i32>
    }
    %2 = "stablehlo.reduce_window"(%x, %s) <{padding = dense<[[0, 1], [0, 0]]> : tensor<2x2xi64>, window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 1, 3>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      stablehlo.return %b : tensor<f32>
    }) : (tensor<4x6xf32>, tensor<f32>) -> tensor<4x2xf32>
    %3 = "stablehlo.select_and_scatter"(%x, %2, %s) <{window_dimensions = array<i64: 1, 5>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %t = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %t : tensor<i1>
    }, {
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      stablehlo.return %a : tensor<f32>
    }) : (tensor<4x6xf32>, tensor<4x2xf32>, tensor<f32>) -> tensor<4x6xf32>
    %4 = "stablehlo.sort"(%i) <{dimension = 0 : i64, is_stable = true}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %t = stablehlo.compare GT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %t : tensor<i1>
    }) : (tensor<4x6xi32>) -> tensor<4x6xi32>
    %5 = "stablehlo.map"(%x, %i) <{dimensions = array<i64: 0, 1>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<i32>):
      stablehlo.return %b : tensor<i32>
    }) : (tensor<4x6xf32>, tensor<4x6xi32>) -> tensor<4x6xi32>
    return
  }
  func.func private @twice(%x: tensor<f32>) -> tensor<f32> {
    return %x : tensor<f32>
  }
  func.func @control(%p: tensor<i1>, %i: tensor<i32>, %x: tensor<f32>) {
    %0 = "stablehlo.if"(%p) ({
      stablehlo.return %x : tensor<f32>
    }, {
      stablehlo.return %x : tensor<f32>
    }) : (tensor<i1>) -> tensor<f32>
    %1 = "stablehlo.case"(%i) ({
      stablehlo.return %i : tensor<i32>
    }) : (tensor<i32>) -> tensor<i32>
    %2:2 = stablehlo.while(%a = %i, %b = %x) : tensor<i32>, tensor<f32>
    cond {
      stablehlo.return %p : tensor<i1>
    } do {
      stablehlo.return %a, %b : tensor<i32>, tensor<f32>
    }
    %3:2 = stablehlo.optimization_barrier %i, %x : tensor<i32>, tensor<f32>
    stablehlo.optimization_barrier()
    %4 = stablehlo.tuple %i, %x : tuple<tensor<i32>, tensor<f32>>
    %5 = stablehlo.get_tuple_element %4[1] : (tuple<tensor<i32>, tensor<f32>>) -> tensor<f32>
    %6 = stablehlo.create_token : !stablehlo.token
    %7 = stablehlo.after_all %6, %6 : !stablehlo.token
    %8 = stablehlo.composite "my.twice" %x {composite_attributes = {n = 2 : i64}, decomposition = @twice, version = 1 : i32} : (tensor<f32>) -> tensor<f32>
    %9 = stablehlo.custom_call @foo(%x) {api_version = 2 : i32, backend_config = "bar", has_side_effect = true} : (tensor<f32>) -> tensor<i32>
    return
  }
  func.func @numerics(%m: tensor<4x4xf32>, %v: tensor<4xf32>, %s: tensor<f32>, %n: tensor<1xi64>, %k: tensor<2xui64>) {
    %0 = stablehlo.fft %m, type = RFFT, length = [4] : (tensor<4x4xf32>) -> tensor<4x3xcomplex<f32>>
    %1 = stablehlo.fft %0, type = IRFFT, length = [4, 5] : (tensor<4x3xcomplex<f32>>) -> tensor<4x5xf32>
    %2 = stablehlo.cholesky %m, lower = true : tensor<4x4xf32>
    %3 = "stablehlo.triangular_solve"(%m, %1) <{left_side = true, lower = true, transpose_a = #stablehlo<transpose ADJOINT>, unit_diagonal = false}> : (tensor<4x4xf32>, tensor<4x5xf32>) -> tensor<4x5xf32>
    %4 = "stablehlo.batch_norm_inference"(%m, %v, %v, %v, %v) <{epsilon = 1.000000e-03 : f32, feature_index = 1 : i64}> : (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4x4xf32>
    %5:3 = "stablehlo.batch_norm_training"(%m, %v, %v) <{epsilon = 1.000000e-03 : f32, feature_index = 1 : i64}> : (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>)
    %6:3 = "stablehlo.batch_norm_grad"(%m, %v, %v, %v, %m) <{epsilon = 1.000000e-03 : f32, feature_index = 1 : i64}> : (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4xf32>, tensor<4xf32>)
    %7 = stablehlo.rng %s, %s, %n, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<3xf32>
    %8:2 = stablehlo.rng_bit_generator %k, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<5xui32>)
    return
  }
  func.func @collectives(%x: tensor<4x2xf32>, %t: !stablehlo.token) {
    %0 = stablehlo.replica_id : tensor<ui32>
    %1 = "stablehlo.all_gather"(%x) <{all_gather_dim = 1 : i64, channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, use_global_device_ids}> : (tensor<4x2xf32>) -> tensor<4x4xf32>
    %2 = "stablehlo.all_reduce"(%x) <{replica_groups = dense<[[0, 1], [2, -1]]> : tensor<2x2xi64>}> ({
    ^bb0(%a: tensor<f64>, %b: tensor<f64>):
      stablehlo.return %b : tensor<f64>
    }) : (tensor<4x2xf32>) -> tensor<4x2xf64>
    %3 = "stablehlo.reduce_scatter"(%x) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, scatter_dimension = 0 : i64}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      stablehlo.return %b : tensor<f32>
    }) : (tensor<4x2xf32>) -> tensor<2x2xf32>
    %4 = "stablehlo.all_to_all"(%x) <{concat_dimension = 1 : i64, replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>, split_count = 2 : i64, split_dimension = 0 : i64}> : (tensor<4x2xf32>) -> tensor<2x4xf32>
    %5 = "stablehlo.collective_permute"(%x) <{source_target_pairs = dense<[[0, 1], [1, 2]]> : tensor<2x2xi64>}> : (tensor<4x2xf32>) -> tensor<4x2xf32>
    %6 = "stablehlo.collective_broadcast"(%x) <{replica_groups = dense<[[2, 1]]> : tensor<1x2xi64>}> : (tensor<4x2xf32>) -> tensor<4x2xf32>
    %7 = "stablehlo.send"(%x, %t) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>, is_host_transfer = true}> : (tensor<4x2xf32>, !stablehlo.token) -> !stablehlo.token
    %8:2 = "stablehlo.recv"(%t) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 3>, is_host_transfer = true}> : (!stablehlo.token) -> (tensor<f32>, !stablehlo.token)
    %9:2 = "stablehlo.infeed"(%t) <{infeed_config = "in"}> : (!stablehlo.token) -> (tensor<f32>, !stablehlo.token)
    %10 = "stablehlo.outfeed"(%x, %t) <{outfeed_config = "out"}> : (tensor<4x2xf32>, !stablehlo.token) -> !stablehlo.token
    return
  }
  func.func @chlo(%x: tensor<4x6xf32>, %v: tensor<4xf32>, %w: tensor<2x6x3xf32>, %g: tensor<2xi32>) {
    %0 = chlo.erf %x : tensor<4x6xf32> -> tensor<4x6xf32>
    %1 = chlo.is_inf %x : tensor<4x6xf32> -> tensor<4x6xi1>
    %2 = chlo.zeta %x, %x : tensor<4x6xf32>, tensor<4x6xf32> -> tensor<4x6xf32>
    %3 = chlo.broadcast_add %x, %v {broadcast_dimensions = array<i64: 0>} : (tensor<4x6xf32>, tensor<4xf32>) -> tensor<4x6xf32>
    %4 = chlo.broadcast_compare %x, %x {comparison_direction = #chlo<comparison_direction LE>} : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xi1>
    %5 = chlo.broadcast_select %4, %x, %x : (tensor<4x6xi1>, tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
    %6:2 = chlo.top_k(%x, k = 2) : tensor<4x6xf32> -> (tensor<4x2xf32>, tensor<4x2xi32>)
    %7 = chlo.constant dense<1.000000e+00> : tensor<f32>
    %8 = "chlo.constant_like"(%x) <{value = 2.000000e+00 : f32}> : (tensor<4x6xf32>) -> tensor<4x6xf32>
    %9 = "chlo.ragged_dot"(%x, %w, %g) <{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}> : (tensor<4x6xf32>, tensor<2x6x3xf32>, tensor<2xi32>) -> tensor<4x3xf32>
    %10:2 = chlo.scan(%x) inits(%v) dimension=1 attributes {is_reverse = true} {
    ^bb0(%a: tensor<4xf32>, %b: tensor<4xf32>):
      stablehlo.return %a, %b : tensor<4xf32>, tensor<4xf32>
    } : (tensor<4x6xf32>, tensor<4xf32>) -> (tensor<4x6xf32>, tensor<4xf32>)
    return
  }
  func.func @shardy(%x: tensor<4x6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) {
    %0 = sdy.sharding_constraint %x <@mesh, [{"x", "y"}, {?}]> : tensor<4x6xf32>
    %1 = sdy.manual_computation(%0) in_shardings=[<@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{}, {"x"}]>] manual_axes={"x", "y"} (%a: tensor<2x6xf32>) {
      sdy.return %a : tensor<2x6xf32>
    } : (tensor<4x6xf32>) -> tensor<2x12xf32>
    %2 = sdy.named_computation<"part">(%x) (%a: tensor<4x6xf32>) {
      sdy.return %a : tensor<4x6xf32>
    } : (tensor<4x6xf32>) -> tensor<4x6xf32>
    sdy.sharding_group %x group_id=1 : tensor<4x6xf32>
    return
  }
}
