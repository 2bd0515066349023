#map = affine_map<(d0, d1, d2) -> (d0, d2)>
#map1 = affine_map<(d0, d1, d2) -> (d1, d2)>
#map2 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map3 = affine_map<(d0)[s0] -> (d0, s0)>
#map4 = affine_map<(d0, d1) -> (d0, d1)>
#map5 = affine_map<(d0, d1) -> (d0)>
#map6 = affine_map<(d0, d1) -> (d1, d0)>
module {
  memref.global "private" constant @g : memref<2xf32> = dense<[1.000000e+00, 2.000000e+00]> alignment = 64
  memref.global @h : memref<2xf32> = uninitialized
  ml_program.global private mutable @v(dense<4> : tensor<4xi32>) : tensor<4xi32>
  func.func @ops(%arg0: tensor<4x8xf32>, %arg1: tensor<8x4xf32>, %arg2: tensor<4x4xf32>, %arg3: memref<4x8xf32>, %arg4: index, %arg5: f32, %arg6: i32, %arg7: memref<64xi8>, %arg8: tensor<1x8x3xf32>, %arg9: tensor<2x3xf32>, %arg10: tensor<1x7x3xf32>, %arg11: tensor<2xf32>, %arg12: i1) {
    %0 = linalg.matmul ins(%arg0, %arg1 : tensor<4x8xf32>, tensor<8x4xf32>) outs(%arg2 : tensor<4x4xf32>) -> tensor<4x4xf32>
    %1 = linalg.matmul indexing_maps = [#map, #map1, #map2] {cast = #linalg.type_fn<cast_unsigned>} ins(%arg0, %arg0 : tensor<4x8xf32>, tensor<4x8xf32>) outs(%arg2 : tensor<4x4xf32>) -> tensor<4x4xf32>
    %2 = linalg.contract indexing_maps = [#map, #map1, #map2] ins(%arg0, %arg0 : tensor<4x8xf32>, tensor<4x8xf32>) outs(%arg2 : tensor<4x4xf32>) -> tensor<4x4xf32>
    %transposed = linalg.transpose ins(%arg0 : tensor<4x8xf32>) outs(%arg1 : tensor<8x4xf32>) permutation = [1, 0]
    %mapped = linalg.map { arith.addf } ins(%arg0, %arg0 : tensor<4x8xf32>, tensor<4x8xf32>) outs(%arg0 : tensor<4x8xf32>)
    %3 = tensor.empty() : tensor<4xf32>
    %reduced = linalg.reduce { arith.subf } ins(%arg0 : tensor<4x8xf32>) outs(%3 : tensor<4xf32>) dimensions = [1]
    %reduced_0 = linalg.reduce ins(%arg0 : tensor<4x8xf32>) outs(%3 : tensor<4xf32>) dimensions = [1]
      (%in: f32, %init: f32) {
        %33 = arith.addf %in, %init : f32
        %34 = arith.addf %33, %33 : f32
        linalg.yield %34 : f32
      }
    %broadcasted = linalg.broadcast ins(%3 : tensor<4xf32>) outs(%arg0 : tensor<4x8xf32>) dimensions = [1]
    %4 = linalg.depthwise_conv_1d_nwc_wc {dilations = dense<1> : tensor<1xi64>, strides = dense<1> : tensor<1xi64>} ins(%arg8, %arg9 : tensor<1x8x3xf32>, tensor<2x3xf32>) outs(%arg10 : tensor<1x7x3xf32>) -> tensor<1x7x3xf32>
    %5 = linalg.pooling_nwc_max ins(%arg8, %arg11 : tensor<1x8x3xf32>, tensor<2xf32>) outs(%arg10 : tensor<1x7x3xf32>) -> tensor<1x7x3xf32>
    %6 = linalg.softmax dimension(1) ins(%arg0 : tensor<4x8xf32>) outs(%arg0 : tensor<4x8xf32>) -> tensor<4x8xf32>
    %padded = tensor.pad %arg0 nofold low[1, %arg4] high[0, 0] {
    ^bb0(%arg13: index, %arg14: index):
      tensor.yield %arg5 : f32
    } : tensor<4x8xf32> to tensor<5x?xf32>
    %concat = tensor.concat dim(0) %arg0, %arg0 : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<8x8xf32>
    %splat = tensor.splat %arg5[%arg4] : tensor<?xf32>
    %7 = arith.addf %arg5, %arg5 fastmath<fast> : f32
    %8 = arith.addi %arg6, %arg6 overflow<nsw, nuw> : i32
    %sum, %overflow = arith.addui_extended %arg6, %arg6 : i32, i1
    %low, %high = arith.mulsi_extended %arg6, %arg6 : i32
    %9 = arith.truncf %arg5 to_nearest_even : f32 to f16
    %10 = arith.divsi %arg6, %arg6 exact : i32
    %11 = arith.cmpf olt, %arg5, %arg5 : f32
    memref.prefetch %arg3[%arg4, %arg4], read, locality<3>, data : memref<4x8xf32>
    %view = memref.view %arg7[%arg4][] : memref<64xi8> to memref<4xf32>
    %reinterpret_cast = memref.reinterpret_cast %arg3 to offset: [%arg4], sizes: [4], strides: [1] : memref<4x8xf32> to memref<4xf32, strided<[1], offset: ?>>
    %expand_shape = memref.expand_shape %arg3 [[0], [1, 2]] output_shape [4, 2, 4] : memref<4x8xf32> into memref<4x2x4xf32>
    %alloc = memref.alloc(%arg4) alignment = 64 : memref<?xf32>
    %12 = scf.forall (%arg13, %arg14) in (4, %arg4) shared_outs(%arg15 = %arg0) -> (tensor<4x8xf32>) {
      scf.forall.in_parallel {
        tensor.parallel_insert_slice %arg0 into %arg15[0, 0] [4, 8] [1, 1] : tensor<4x8xf32> into tensor<4x8xf32>
      }
    }
    scf.forall (%arg13) = (1) to (%arg4) step (2) {
    }
    %13 = scf.index_switch %arg4 -> f32
    case 2 {
      scf.yield %arg5 : f32
    }
    default {
      scf.yield %arg5 : f32
    }
    scf.for %arg13 = %arg6 to %arg6 step %arg6  : i32 {
    }
    %14 = scf.while (%arg13 = %arg5) : (f32) -> f32 {
      scf.condition(%arg12) %arg13 : f32
    } do {
    ^bb0(%arg13: f32):
      scf.yield %arg13 : f32
    }
    %15 = scf.execute_region -> f32 {
      cf.switch %arg6 : i32, [
        default: ^bb1(%arg5 : f32),
        4: ^bb2,
        5: ^bb1(%arg5 : f32)
      ]
    ^bb1(%33: f32):
      cf.cond_br %arg12, ^bb1(%33 : f32), ^bb2
    ^bb2:
      cf.assert %arg12, "no"
      scf.yield %arg5 : f32
    }
    %16 = affine.min #map3(%arg4)[%arg4]
    %v = ml_program.global_load @v : tensor<4xi32>
    ml_program.global_store @v = %v : tensor<4xi32>
    %cst = complex.constant [1.000000e+00 : f32, 2.000000e+00 : f32] : complex<f32>
    %17 = math.fpowi %arg5, %arg6 : f32, i32
    %18 = math.isnan %arg5 : f32
    %19 = math.clampf %arg5 to [%arg5, %arg5] : f32
    %20 = linalg.fill ins(%arg5 : f32) outs(%arg0 : tensor<4x8xf32>) -> tensor<4x8xf32>
    %c0 = arith.constant 0 : index
    %true = arith.constant true
    %extracted_slice = tensor.extract_slice %arg0[%arg4, 1] [2, 1] [1, 1] : tensor<4x8xf32> to tensor<2xf32>
    %inserted_slice = tensor.insert_slice %extracted_slice into %arg0[0, %arg4] [1, 2] [1, 3] : tensor<2xf32> into tensor<4x8xf32>
    %collapsed = tensor.collapse_shape %inserted_slice [[0, 1]] : tensor<4x8xf32> into tensor<32xf32>
    %cast = tensor.cast %collapsed : tensor<32xf32> to tensor<?xf32>
    %dim = tensor.dim %cast, %c0 : tensor<?xf32>
    %expanded = tensor.expand_shape %cast [[0, 1]] output_shape [%arg4, 2] : tensor<?xf32> into tensor<?x2xf32>
    %extracted = tensor.extract %expanded[%arg4, %arg4] : tensor<?x2xf32>
    %inserted = tensor.insert %extracted into %arg0[%arg4, %arg4] : tensor<4x8xf32>
    %from_elements = tensor.from_elements %arg4, %dim : tensor<2xindex>
    %reshape = tensor.reshape %arg0(%from_elements) : (tensor<4x8xf32>, tensor<2xindex>) -> tensor<?x?xf32>
    %generated = tensor.generate %arg4 {
    ^bb0(%arg13: index):
      tensor.yield %arg5 : f32
    } : tensor<?xf32>
    %21 = tensor.bitcast %arg0 : tensor<4x8xf32> to tensor<4x8xi32>
    %22 = arith.cmpi ult, %21, %21 : tensor<4x8xi32>
    %23 = arith.select %22, %arg0, %inserted : tensor<4x8xi1>, tensor<4x8xf32>
    %24 = arith.extui %arg6 : i32 to i64
    %subview = memref.subview %arg3[1, %arg4] [2, 4] [2, 1] : memref<4x8xf32> to memref<2x4xf32, strided<[16, 1], offset: ?>>
    %25 = memref.load %subview[%arg4, %arg4] : memref<2x4xf32, strided<[16, 1], offset: ?>>
    memref.store %25, %arg3[%arg4, %arg4] : memref<4x8xf32>
    %26 = memref.get_global @h : memref<2xf32>
    %cast_1 = memref.cast %26 : memref<2xf32> to memref<?xf32>
    memref.copy %cast_1, %alloc : memref<?xf32> to memref<?xf32>
    %collapse_shape = memref.collapse_shape %arg3 [[0, 1]] : memref<4x8xf32> into memref<32xf32>
    memref.dealloc %alloc : memref<?xf32>
    %27 = complex.re %cst : complex<f32>
    %28 = complex.create %27, %arg5 : complex<f32>
    %29 = complex.eq %28, %cst : complex<f32>
    %30 = scf.for %arg13 = %c0 to %arg4 step %arg4 iter_args(%arg14 = %arg5) -> (f32) {
      %33 = scf.if %true -> (f32) {
        scf.yield %arg14 : f32
      } else {
        scf.yield %arg5 : f32
      }
      scf.yield %33 : f32
    }
    %31:2 = linalg.generic {indexing_maps = [#map4, #map5, #map5], iterator_types = ["parallel", "reduction"]} ins(%arg0 : tensor<4x8xf32>) outs(%3, %3 : tensor<4xf32>, tensor<4xf32>) attrs =  {note} {
    ^bb0(%in: f32, %out: f32, %out_2: f32):
      %33 = linalg.index 1 : index
      %34 = math.fma %in, %out, %out_2 : f32
      linalg.yield %34, %in : f32, f32
    } -> (tensor<4xf32>, tensor<4xf32>)
    %32 = linalg.elementwise <exp> indexing_maps = [#map6, #map4] ins(%arg1 : tensor<8x4xf32>) outs(%arg0 : tensor<4x8xf32>) -> tensor<4x8xf32>
    return
  }
}

