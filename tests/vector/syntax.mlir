#map = affine_map<(d0, d1) -> (d1, d0)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map2 = affine_map<(d0, d1, d2) -> (d2, d1)>
#map3 = affine_map<(d0, d1, d2) -> (d0, d1)>
module {
  func.func @f(%arg0: memref<8x8xf32>, %arg1: tensor<8x8xf32>, %arg2: index, %arg3: f32, %arg4: vector<4xf32>, %arg5: vector<4x4xf32>, %arg6: vector<4xi1>, %arg7: vector<4xi32>, %arg8: vector<4x4xi1>, %arg9: vector<[8]xf32>, %arg10: vector<f32>) {
    %0 = vector.load %arg0[%arg2, %arg2] : memref<8x8xf32>, vector<4xf32>
    %1 = vector.load %arg0[%arg2, %arg2] alignment = 16 nontemporal = true : memref<8x8xf32>, vector<4xf32>
    %2 = vector.gather %arg0[%arg2, %arg2] [%arg7], %arg6, %arg4 alignment = 16 : memref<8x8xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
    vector.store %arg4, %arg0[%arg2, %arg2] : memref<8x8xf32>, vector<4xf32>
    %3 = vector.maskedload %arg0[%arg2, %arg2], %arg6, %arg4 : memref<8x8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
    vector.maskedstore %arg0[%arg2, %arg2], %arg6, %arg4 : memref<8x8xf32>, vector<4xi1>, vector<4xf32>
    %4 = vector.gather %arg0[%arg2, %arg2] [%arg7], %arg6, %arg4 : memref<8x8xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
    vector.scatter %arg0[%arg2, %arg2] [%arg7], %arg6, %arg4 : memref<8x8xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32>
    %5 = vector.scatter %arg1[%arg2, %arg2] [%arg7], %arg6, %arg4 : tensor<8x8xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> -> tensor<8x8xf32>
    %6 = vector.expandload %arg0[%arg2, %arg2], %arg6, %arg4 : memref<8x8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
    vector.compressstore %arg0[%arg2, %arg2], %arg6, %arg4 : memref<8x8xf32>, vector<4xi1>, vector<4xf32>
    %7 = vector.transfer_read %arg0[%arg2, %arg2], %arg3 : memref<8x8xf32>, vector<4xf32>
    %8 = vector.transfer_read %arg1[%arg2, %arg2], %arg3, %arg8 {in_bounds = [true, false], permutation_map = #map} : tensor<8x8xf32>, vector<4x4xf32>
    vector.transfer_write %arg4, %arg0[%arg2, %arg2], %arg6 {in_bounds = [true]} : vector<4xf32>, memref<8x8xf32>
    %9 = vector.transfer_write %arg4, %arg1[%arg2, %arg2] : vector<4xf32>, tensor<8x8xf32>
    %10 = vector.transfer_read %arg0[%arg2, %arg2], %arg3 : memref<8x8xf32>, vector<f32>
    %11 = vector.broadcast %arg3 : f32 to vector<4xf32>
    %12 = vector.extract %arg5[1, %arg2] : f32 from vector<4x4xf32>
    %13 = vector.extract %arg10[] : f32 from vector<f32>
    %14 = vector.insert %arg4, %arg5 [1] : vector<4xf32> into vector<4x4xf32>
    %15 = vector.extract_strided_slice %arg5 offsets = [1], sizes = [2], strides = [1] : vector<4x4xf32> to vector<2x4xf32>
    %16 = vector.insert_strided_slice %15, %arg5 offsets = [1, 0], strides = [1, 1] : vector<2x4xf32> into vector<4x4xf32>
    %17 = vector.shuffle %arg4, %arg4 [0, -1, 7] : vector<4xf32>, vector<4xf32>
    %18 = vector.interleave %arg4, %arg4 : vector<4xf32> -> vector<8xf32>
    %resultEven, %resultOdd = vector.deinterleave %arg4 : vector<4xf32> -> vector<2xf32>
    %19 = vector.from_elements %arg3, %arg3 : vector<2xf32>
    %20:4 = vector.to_elements %arg4 : vector<4xf32>
    %21 = vector.shape_cast %arg5 : vector<4x4xf32> to vector<16xf32>
    %22 = vector.bitcast %arg5 : vector<4x4xf32> to vector<4x8xi16>
    %23 = vector.transpose %arg5, [1, 0] : vector<4x4xf32> to vector<4x4xf32>
    %24 = vector.reduction <add>, %arg4, %arg3 fastmath<reassoc> : vector<4xf32> into f32
    %25 = vector.multi_reduction <maximumf>, %arg5, %arg4 [1] : vector<4x4xf32> to vector<4xf32>
    %26 = vector.contract {indexing_maps = [#map1, #map2, #map3], iterator_types = ["parallel", "parallel", "reduction"], kind = #vector.kind<add>} %arg5, %arg5, %arg5 : vector<4x4xf32>, vector<4x4xf32> into vector<4x4xf32>
    %27 = vector.outerproduct %arg4, %arg4 : vector<4xf32>, vector<4xf32>
    %28 = vector.outerproduct %arg4, %arg3, %arg4 {kind = #vector.kind<add>} : vector<4xf32>, f32
    %29 = vector.fma %arg4, %arg4, %arg4 : vector<4xf32>
    %30 = vector.step : vector<4xindex>
    %31 = vector.create_mask %arg2, %arg2 : vector<4x4xi1>
    %32 = vector.constant_mask [1, 2] : vector<4x4xi1>
    %33 = vector.mask %arg6 { vector.reduction <add>, %arg4 : vector<4xf32> into f32 } : vector<4xi1> -> f32
    %34 = vector.mask %arg6, %arg4 { vector.transfer_read %arg0[%arg2, %arg2], %arg3 : memref<8x8xf32>, vector<4xf32> } : vector<4xi1> -> vector<4xf32>
    vector.mask %arg6 { vector.transfer_write %arg4, %arg0[%arg2, %arg2] : vector<4xf32>, memref<8x8xf32> } : vector<4xi1>
    %35 = vector.mask %arg6 { vector.yield %arg4 : vector<4xf32> } : vector<4xi1> -> vector<4xf32>
    %vscale = vector.vscale
    %36 = ub.poison : vector<4xf32>
    %result, %accumulated_value = vector.scan <add>, %arg5, %arg4 reduction_dim = 1, inclusive = true : vector<4x4xf32>, vector<4xf32>
    %37 = vector.scalable.extract %arg9[0] : vector<4xf32> from vector<[8]xf32>
    %38 = vector.scalable.insert %arg4, %arg9[4] : vector<4xf32> into vector<[8]xf32>
    return
  }
  module attributes {transform.with_named_sequence} {
    transform.named_sequence @__transform_main(%arg0: !transform.any_op {transform.readonly}) {
      %0 = transform.structured.match ops{["linalg.matmul", "linalg.generic"]} attributes {foo} in %arg0 : (!transform.any_op) -> !transform.any_op
      %1 = transform.structured.match interface{LinalgOp} in %arg0 : (!transform.any_op) -> !transform.any_op
      %2 = transform.structured.specialize %0 : (!transform.any_op) -> !transform.any_op
      %3 = transform.structured.generalize %2 : (!transform.any_op) -> !transform.any_op
      %4:3 = transform.structured.tile_using_for %3 tile_sizes [2, 0, [4]] interchange = [1, 0, 2] : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op)
      %5 = transform.get_parent_op %4#0 <isolated_from_above, op_name = "func.func", deduplicate, nth_parent = 2> : (!transform.any_op) -> !transform.op<"func.func">
      transform.structured.vectorize %4#0 vector_sizes [2, [4]] vectorize_nd_extract : !transform.any_op
      transform.structured.vectorize %1 : !transform.any_op
      %6 = transform.structured.vectorize_children_and_apply_patterns %5 <flatten_1d_depthwise_conv> : (!transform.op<"func.func">) -> !transform.any_op
      %7 = transform.apply_registered_pass "canonicalize" to %6 : (!transform.any_op) -> !transform.any_op
      %8 = transform.apply_registered_pass "canonicalize" with options = {"top-down" = false} to %7 : (!transform.any_op) -> !transform.any_op
      transform.apply_cse to %8 : !transform.any_op
      transform.apply_dce to %8 : !transform.any_op
      transform.apply_patterns to %8 {
      } apply_cse : !transform.any_op
      transform.apply_patterns to %8 {
        transform.apply_patterns.canonicalization
        transform.apply_patterns.vector.drop_unit_dims_with_shape_cast
        transform.apply_patterns.vector.flatten_vector_transfer_ops
      } : !transform.any_op
      %9:2 = transform.split_handle %8 : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
      %10 = transform.merge_handles deduplicate %9#0, %9#1 : !transform.any_op
      %11 = transform.cast %10 : !transform.any_op to !transform.op<"func.func">
      transform.include @other failures(propagate) (%10) : (!transform.any_op) -> ()
      transform.yield
    }
    transform.named_sequence @other(%arg0: !transform.any_op {transform.readonly}) {
      transform.yield
    }
  }
}
