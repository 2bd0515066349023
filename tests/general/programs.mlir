// Hand-written programs at each level. Each function is compiled alone, and held against the reference.

func.func @layer(%x: tensor<5x19xf32>, %w: tensor<23x19xf32>, %bias: tensor<23xf32>) -> tensor<5x23xf32> {
  %e = tensor.empty() : tensor<5x23xf32>
  %t = tensor.empty() : tensor<19x23xf32>
  %0 = linalg.broadcast ins(%bias : tensor<23xf32>) outs(%e : tensor<5x23xf32>) dimensions = [0]
  %1 = linalg.transpose ins(%w : tensor<23x19xf32>) outs(%t : tensor<19x23xf32>) permutation = [1, 0]
  %2 = linalg.matmul ins(%x, %1 : tensor<5x19xf32>, tensor<19x23xf32>) outs(%0 : tensor<5x23xf32>) -> tensor<5x23xf32>
  %3 = linalg.tanh ins(%2 : tensor<5x23xf32>) outs(%e : tensor<5x23xf32>) -> tensor<5x23xf32>
  %4 = linalg.softmax dimension(1) ins(%3 : tensor<5x23xf32>) outs(%e : tensor<5x23xf32>) -> tensor<5x23xf32>
  return %4 : tensor<5x23xf32>
}

// -----
func.func @reduce_and_map(%x: tensor<6x11xi32>, %init: tensor<11xi32>) -> tensor<11xi32> {
  %0 = linalg.reduce { arith.maxui } ins(%x : tensor<6x11xi32>) outs(%init : tensor<11xi32>) dimensions = [0]
  %1 = linalg.map { arith.subi } ins(%0, %init : tensor<11xi32>, tensor<11xi32>) outs(%init : tensor<11xi32>)
  return %1 : tensor<11xi32>
}

// -----
func.func @tensor_ops(%x: tensor<2x3xf32>, %v: f32) -> (tensor<3x8xf32>, tensor<4x6xi32>) {
  %0 = tensor.pad %x low[1, 0] high[1, 1] {
  ^bb0(%i: index, %j: index):
    tensor.yield %v : f32
  } : tensor<2x3xf32> to tensor<4x4xf32>
  %1 = tensor.generate {
  ^bb0(%i: index, %j: index):
    %e = tensor.extract %x[%j, %j] : tensor<2x3xf32>
    tensor.yield %e : f32
  } : tensor<4x2xf32>
  %2 = tensor.concat dim(1) %0, %1 : (tensor<4x4xf32>, tensor<4x2xf32>) -> tensor<4x6xf32>
  %shape = arith.constant dense<[3, 8]> : tensor<2xindex>
  %3 = tensor.reshape %2(%shape) : (tensor<4x6xf32>, tensor<2xindex>) -> tensor<3x8xf32>
  %4 = math.absf %3 : tensor<3x8xf32>
  %5 = tensor.bitcast %2 : tensor<4x6xf32> to tensor<4x6xi32>
  return %4, %5 : tensor<3x8xf32>, tensor<4x6xi32>
}

// -----
func.func @in_place(%a: memref<8x8xf32>, %b: memref<4x4xf32>, %v: f32) {
  %top = memref.subview %a[0, 0] [4, 4] [1, 2] : memref<8x8xf32> to memref<4x4xf32, strided<[8, 2]>>
  %bottom = memref.subview %a[4, 4] [4, 4] [1, 1] : memref<8x8xf32> to memref<4x4xf32, strided<[8, 1], offset: 36>>
  %scratch = memref.alloc() {alignment = 64} : memref<4x4xf32>
  linalg.fill ins(%v : f32) outs(%scratch : memref<4x4xf32>)
  linalg.matmul ins(%top, %b : memref<4x4xf32, strided<[8, 2]>>, memref<4x4xf32>) outs(%scratch : memref<4x4xf32>)
  memref.copy %scratch, %bottom : memref<4x4xf32> to memref<4x4xf32, strided<[8, 1], offset: 36>>
  memref.dealloc %scratch : memref<4x4xf32>
  linalg.softmax dimension(0) ins(%b : memref<4x4xf32>) outs(%top : memref<4x4xf32, strided<[8, 2]>>)
  return
}

// -----
// Each element depends on the one that was just written.
func.func @running_sum(%m: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim %m, %c0 : memref<?xi32>
  scf.for %i = %c1 to %n step %c1 {
    %before = arith.subi %i, %c1 : index
    %x = memref.load %m[%before] : memref<?xi32>
    %y = memref.load %m[%i] : memref<?xi32>
    %sum = arith.addi %x, %y : i32
    memref.store %sum, %m[%i] : memref<?xi32>
  }
  return
}

// -----
func.func @views(%m: memref<4x6xi16>) -> i16 {
  %c1 = arith.constant 1 : index
  %flat = memref.collapse_shape %m [[0, 1]] : memref<4x6xi16> into memref<24xi16>
  %cube = memref.expand_shape %flat [[0, 1, 2]] output_shape [2, 3, 4] : memref<24xi16> into memref<2x3x4xi16>
  %turned = memref.reinterpret_cast %m to offset: [0], sizes: [6, 4], strides: [1, 6] : memref<4x6xi16> to memref<6x4xi16, strided<[1, 6]>>
  %x = memref.load %cube[%c1, %c1, %c1] : memref<2x3x4xi16>
  memref.store %x, %turned[%c1, %c1] : memref<6x4xi16, strided<[1, 6]>>
  return %x : i16
}

// -----
func.func @ragged_tiles(%x: tensor<10xf32>, %y: tensor<10xf32>) -> tensor<10xf32> {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c10 = arith.constant 10 : index
  %0 = scf.for %i = %c0 to %c10 step %c4 iter_args(%t = %y) -> (tensor<10xf32>) {
    %n = affine.min affine_map<(i) -> (4, 10 - i)>(%i)
    %a = tensor.extract_slice %x[%i] [%n] [1] : tensor<10xf32> to tensor<?xf32>
    %b = tensor.extract_slice %t[%i] [%n] [1] : tensor<10xf32> to tensor<?xf32>
    %p = arith.mulf %a, %b : tensor<?xf32>
    %u = tensor.insert_slice %p into %t[%i] [%n] [1] : tensor<?xf32> into tensor<10xf32>
    scf.yield %u : tensor<10xf32>
  }
  return %0 : tensor<10xf32>
}

// -----
func.func @parallel_rows(%x: tensor<3x8xf32>) -> tensor<3x8xf32> {
  %0 = scf.forall (%i, %j) = (0, 0) to (3, 8) step (1, 4) shared_outs(%t = %x) -> (tensor<3x8xf32>) {
    %a = tensor.extract_slice %t[%i, %j] [1, 4] [1, 1] : tensor<3x8xf32> to tensor<4xf32>
    %b = arith.negf %a : tensor<4xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %b into %t[%i, %j] [1, 4] [1, 1] : tensor<4xf32> into tensor<3x8xf32>
    }
  }
  return %0 : tensor<3x8xf32>
}

// -----
func.func @parallel_stores(%m: memref<9xi64>) {
  scf.forall (%i) in (9) {
    %x = arith.index_cast %i : index to i64
    memref.store %x, %m[%i] : memref<9xi64>
  }
  return
}

// -----
func.func @dynamic_strides(%x: tensor<12xi8>, %i: index) -> tensor<12xi8> {
  %stride = affine.apply affine_map<(i) -> (i + 2)>(%i)
  %0 = tensor.extract_slice %x[1] [4] [%stride] : tensor<12xi8> to tensor<4xi8>
  %1 = tensor.insert_slice %0 into %x[%i] [4] [%stride] : tensor<4xi8> into tensor<12xi8>
  return %1 : tensor<12xi8>
}

// -----
func.func @euclid(%x: i32, %y: i32, %k: index) -> i32 {
  %c0 = arith.constant 0 : i32
  %0:2 = scf.while (%a = %x, %b = %y) : (i32, i32) -> (i32, i32) {
    %more = arith.cmpi ne, %b, %c0 : i32
    scf.condition(%more) %a, %b : i32, i32
  } do {
  ^bb0(%a: i32, %b: i32):
    %r = arith.remui %a, %b : i32
    scf.yield %b, %r : i32, i32
  }
  %1 = scf.index_switch %k -> i32
  case 1 {
    scf.yield %0#0 : i32
  }
  default {
    %s = arith.addi %0#0, %x : i32
    scf.yield %s : i32
  }
  return %1 : i32
}

// -----
func.func private @doubled(%x: tensor<4xi32>, %n: i32) -> tensor<4xi32> {
  %c1 = arith.constant 1 : i32
  cf.br ^test(%x, %n : tensor<4xi32>, i32)
^test(%t: tensor<4xi32>, %left: i32):
  cf.switch %left : i32, [default: ^body, 0: ^done]
^body:
  %twice = arith.addi %t, %t : tensor<4xi32>
  %fewer = arith.shrui %left, %c1 : i32
  cf.br ^test(%twice, %fewer : tensor<4xi32>, i32)
^done:
  return %t : tensor<4xi32>
}

func.func @branches(%x: tensor<4xi32>, %n: i8) -> tensor<4xi32> {
  %wide = arith.extui %n : i8 to i32
  %0 = call @doubled(%x, %wide) : (tensor<4xi32>, i32) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}

// -----
memref.global "private" constant @table : memref<2xf64> = dense<[0.5, -4.0]>

func.func @complex_scalars(%z: complex<f64>, %i: index) -> (complex<f64>, f64) {
  %table = memref.get_global @table : memref<2xf64>
  %x = memref.load %table[%i] : memref<2xf64>
  %w = complex.create %x, %x : complex<f64>
  %0 = complex.div %z, %w : complex<f64>
  %1 = complex.abs %0 : complex<f64>
  return %0, %1 : complex<f64>, f64
}

// -----

func.func @switch_with_only_a_default(%i: index, %x: i32) -> i32 {
  %r = scf.index_switch %i -> i32
  default {
    %y = arith.muli %x, %x : i32
    scf.yield %y : i32
  }
  return %r : i32
}

// -----

func.func @vectors_of_a_scalar_buffer(%m: memref<i32>, %n: memref<i32>) {
  %on = arith.constant dense<true> : vector<1xi1>
  %v = vector.load %m[] : memref<i32>, vector<1xi32>
  vector.maskedstore %n[], %on, %v : memref<i32>, vector<1xi1>, vector<1xi32>
  return
}

// -----

func.func @bodies_with_tensors(%x: tensor<3xi32>) -> tensor<3xi32> {
  %a = "stablehlo.map"(%x) <{dimensions = array<i64: 0>}> ({
  ^bb0(%e: tensor<i32>):
    %b = stablehlo.broadcast_in_dim %e, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %r = stablehlo.dot_general %b, %b, contracting_dims = [0] x [0] : (tensor<2xi32>, tensor<2xi32>) -> tensor<i32>
    stablehlo.return %r : tensor<i32>
  }) : (tensor<3xi32>) -> tensor<3xi32>
  %g = linalg.generic {indexing_maps = [affine_map<(d) -> (d)>], iterator_types = ["parallel"]} outs(%a : tensor<3xi32>) {
  ^bb0(%o: i32):
    %i = linalg.index 0 : index
    %twice = arith.addi %o, %o : i32
    %t = tensor.from_elements %o, %twice, %o : tensor<3xi32>
    %y = tensor.extract %t[%i] : tensor<3xi32>
    linalg.yield %y : i32
  } -> tensor<3xi32>
  return %g : tensor<3xi32>
}
