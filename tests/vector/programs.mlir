// Hand-written vector programs. Each is valid for any index arguments from 0 to 2.

func.func @rearrange(%v: vector<2x3x4xf32>, %w: vector<3x1xi16>) -> (vector<4x2x3xf32>, vector<2x3x5xi16>, vector<1x2x4xf32>, vector<2x3x4xf32>, vector<6x4xf32>) {
  %0 = vector.transpose %v, [2, 0, 1] : vector<2x3x4xf32> to vector<4x2x3xf32>
  %1 = vector.broadcast %w : vector<3x1xi16> to vector<2x3x5xi16>
  %2 = vector.extract_strided_slice %v {offsets = [1, 1], sizes = [1, 2], strides = [1, 1]} : vector<2x3x4xf32> to vector<1x2x4xf32>
  %3 = vector.extract %0[2] : vector<2x3xf32> from vector<4x2x3xf32>
  %4 = vector.insert_strided_slice %3, %v offsets = [1, 1, 1], strides = [1, 1] : vector<2x3xf32> into vector<2x3x4xf32>
  %5 = vector.shape_cast %4 : vector<2x3x4xf32> to vector<6x4xf32>
  return %0, %1, %2, %4, %5 : vector<4x2x3xf32>, vector<2x3x5xi16>, vector<1x2x4xf32>, vector<2x3x4xf32>, vector<6x4xf32>
}

// -----

func.func @positions(%v: vector<3x3x2xi32>, %row: vector<2xi32>, %i: index, %j: index) -> (i32, vector<2xi32>, vector<3x3x2xi32>, vector<3x3x2xi32>, vector<3x3x2xi32>) {
  %0 = vector.extract %v[%i, 2, 1] : i32 from vector<3x3x2xi32>
  %1 = vector.extract %v[%j, %i] : vector<2xi32> from vector<3x3x2xi32>
  %2 = vector.insert %row, %v[1, %j] : vector<2xi32> into vector<3x3x2xi32>
  %3 = vector.insert %row, %v[2, 1] : vector<2xi32> into vector<3x3x2xi32>
  %4 = vector.insert %0, %3[0, 1, 1] : i32 into vector<3x3x2xi32>
  return %0, %1, %2, %3, %4 : i32, vector<2xi32>, vector<3x3x2xi32>, vector<3x3x2xi32>, vector<3x3x2xi32>
}

// -----

func.func @shuffles(%a: vector<2x4xi8>, %b: vector<3x4xi8>, %s: i8) -> (vector<4x4xi8>, vector<2x8xi8>, vector<3x2xi8>, vector<3x2xi8>, vector<2x2xi8>, vector<3x2xi16>) {
  %0 = vector.shuffle %a, %b [4, 0, 2, 0] : vector<2x4xi8>, vector<3x4xi8>
  %splat = vector.splat %s : vector<2x4xi8>
  %1 = vector.interleave %a, %splat : vector<2x4xi8> -> vector<2x8xi8>
  %2, %3 = vector.deinterleave %b : vector<3x4xi8> -> vector<3x2xi8>
  %4:6 = vector.to_elements %3 : vector<3x2xi8>
  %5 = vector.from_elements %4#5, %s, %4#0, %4#2 : vector<2x2xi8>
  %6 = vector.bitcast %b : vector<3x4xi8> to vector<3x2xi16>
  return %0, %1, %2, %3, %5, %6 : vector<4x4xi8>, vector<2x8xi8>, vector<3x2xi8>, vector<3x2xi8>, vector<2x2xi8>, vector<3x2xi16>
}

// -----

func.func @rank_zero(%m: memref<f32>, %n: memref<4x4xf32>, %s: f32, %i: index) -> (f32, vector<2xf32>, vector<2x3xf32>) {
  %0 = vector.transfer_read %m[], %s : memref<f32>, vector<f32>
  %1 = vector.broadcast %s : f32 to vector<f32>
  %2 = arith.addf %0, %1 : vector<f32>
  %3 = vector.extract %2[] : f32 from vector<f32>
  %4 = vector.shuffle %0, %2 [1, 0] : vector<f32>, vector<f32>
  %5 = vector.load %n[%i, %i] : memref<4x4xf32>, vector<f32>
  %6 = vector.broadcast %5 : vector<f32> to vector<2x3xf32>
  %7 = vector.insert %3, %5[] : f32 into vector<f32>
  vector.store %7, %m[] : memref<f32>, vector<f32>
  vector.transfer_write %0, %n[%i, %i] : vector<f32>, memref<4x4xf32>
  return %3, %4, %6 : f32, vector<2xf32>, vector<2x3xf32>
}

// -----

func.func @masks(%i: index, %j: index) -> (vector<3x4xi1>, vector<3x4xi1>, vector<5xindex>, vector<2xi1>) {
  %c1 = arith.constant 1 : index
  %0 = vector.create_mask %i, %j : vector<3x4xi1>
  %1 = vector.constant_mask [2, 3] : vector<3x4xi1>
  %2 = vector.step : vector<5xindex>
  %below = arith.subi %i, %c1 : index
  %3 = vector.create_mask %below : vector<2xi1>
  return %0, %1, %2, %3 : vector<3x4xi1>, vector<3x4xi1>, vector<5xindex>, vector<2xi1>
}

// -----

func.func @reductions(%v: vector<3x5x2xf32>, %acc: vector<5xf32>, %k: vector<3x5x2xi1>, %n: vector<7x3xi8>, %row: vector<3xi8>, %s: f32) -> (vector<5xf32>, vector<5xf32>, f32, vector<3xi8>, vector<3xi8>, f32, vector<5xf32>) {
  %0 = vector.multi_reduction <add>, %v, %acc [0, 2] : vector<3x5x2xf32> to vector<5xf32>
  %1 = vector.mask %k { vector.multi_reduction <maximumf>, %v, %acc [2, 0] : vector<3x5x2xf32> to vector<5xf32> } : vector<3x5x2xi1> -> vector<5xf32>
  %2 = vector.multi_reduction <minnumf>, %v, %s [0, 1, 2] : vector<3x5x2xf32> to f32
  %3 = vector.multi_reduction <minui>, %n, %row [0] : vector<7x3xi8> to vector<3xi8>
  %4 = vector.multi_reduction <mul>, %n, %row [0] : vector<7x3xi8> to vector<3xi8>
  %c3 = arith.constant 3 : index
  %some = vector.create_mask %c3 : vector<5xi1>
  %5 = vector.mask %some { vector.reduction <mul>, %acc, %s : vector<5xf32> into f32 } : vector<5xi1> -> f32
  %6 = vector.multi_reduction <add>, %acc, %0 [] : vector<5xf32> to vector<5xf32>
  return %0, %1, %2, %3, %4, %5, %6 : vector<5xf32>, vector<5xf32>, f32, vector<3xi8>, vector<3xi8>, f32, vector<5xf32>
}

// -----

func.func @masked_integer_reductions(%v: vector<6xi16>, %k: vector<6xi1>) -> (i16, i16, i16, i16, i16, i16) {
  %0 = vector.mask %k { vector.reduction <minsi>, %v : vector<6xi16> into i16 } : vector<6xi1> -> i16
  %1 = vector.mask %k { vector.reduction <maxsi>, %v : vector<6xi16> into i16 } : vector<6xi1> -> i16
  %2 = vector.mask %k { vector.reduction <minui>, %v : vector<6xi16> into i16 } : vector<6xi1> -> i16
  %3 = vector.mask %k { vector.reduction <and>, %v : vector<6xi16> into i16 } : vector<6xi1> -> i16
  %4 = vector.mask %k { vector.reduction <xor>, %v : vector<6xi16> into i16 } : vector<6xi1> -> i16
  %5 = vector.reduction <xor>, %v : vector<6xi16> into i16
  return %0, %1, %2, %3, %4, %5 : i16, i16, i16, i16, i16, i16
}

// -----

func.func @scans(%v: vector<3x4xi32>, %column: vector<3xi32>, %row: vector<4xi32>, %one: vector<i32>) -> (vector<3x4xi32>, vector<3xi32>, vector<3x4xi32>, vector<4xi32>, vector<4xi32>) {
  %0:2 = vector.scan <add>, %v, %column {inclusive = true, reduction_dim = 1} : vector<3x4xi32>, vector<3xi32>
  %1:2 = vector.scan <maxsi>, %v, %row reduction_dim = 0, inclusive = false : vector<3x4xi32>, vector<4xi32>
  %2:2 = vector.scan <mul>, %row, %one reduction_dim = 0, inclusive = false : vector<4xi32>, vector<i32>
  return %0#0, %0#1, %1#0, %1#1, %2#0 : vector<3x4xi32>, vector<3xi32>, vector<3x4xi32>, vector<4xi32>, vector<4xi32>
}

// -----

#matmul = {indexing_maps = [affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (j, i)>], iterator_types = ["parallel", "parallel", "reduction"]}
#dot = {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> ()>], iterator_types = ["reduction", "reduction"]}
#batch = {indexing_maps = [affine_map<(b, k, i) -> (b, i, k)>, affine_map<(b, k, i) -> (k, b)>, affine_map<(b, k, i) -> (b, i)>], iterator_types = ["parallel", "reduction", "parallel"], kind = #vector.kind<maxsi>}
func.func @contractions(%a: vector<5x2xf32>, %b: vector<5x3xf32>, %c: vector<3x2xf32>, %k: vector<2x3x5xi1>, %x: vector<2x3x4xi8>, %y: vector<4x2xi8>, %z: vector<2x3xi32>, %s: f32) -> (vector<3x2xf32>, vector<3x2xf32>, f32, vector<2x3xi32>) {
  %0 = vector.contract #matmul %a, %b, %c : vector<5x2xf32>, vector<5x3xf32> into vector<3x2xf32>
  %1 = vector.mask %k { vector.contract #matmul %a, %b, %c : vector<5x2xf32>, vector<5x3xf32> into vector<3x2xf32> } : vector<2x3x5xi1> -> vector<3x2xf32>
  %t = vector.shape_cast %a : vector<5x2xf32> to vector<2x5xf32>
  %2 = vector.contract #dot %a, %t, %s : vector<5x2xf32>, vector<2x5xf32> into f32
  %3 = vector.contract #batch %x, %y, %z : vector<2x3x4xi8>, vector<4x2xi8> into vector<2x3xi32>
  return %0, %1, %2, %3 : vector<3x2xf32>, vector<3x2xf32>, f32, vector<2x3xi32>
}

// -----

func.func @outer_products(%a: vector<2xf32>, %b: vector<3xf32>, %c: vector<2x3xf32>, %k: vector<2x3xi1>, %s: f32) -> (vector<2x3xf32>, vector<2x3xf32>, vector<2x3xf32>, vector<3xf32>, vector<2x3xf32>) {
  %0 = vector.outerproduct %a, %b : vector<2xf32>, vector<3xf32>
  %1 = vector.outerproduct %a, %b, %c {kind = #vector.kind<maxnumf>} : vector<2xf32>, vector<3xf32>
  %2 = vector.mask %k { vector.outerproduct %a, %b, %c : vector<2xf32>, vector<3xf32> } : vector<2x3xi1> -> vector<2x3xf32>
  %3 = vector.outerproduct %b, %s, %b : vector<3xf32>, f32
  %4 = vector.fma %0, %1, %c : vector<2x3xf32>
  return %0, %1, %2, %3, %4 : vector<2x3xf32>, vector<2x3xf32>, vector<2x3xf32>, vector<3xf32>, vector<2x3xf32>
}

// -----

func.func @reads(%m: memref<3x4x5xi32>, %pad: i32, %k: vector<2x4xi1>, %i: index, %j: index) -> (vector<4x6xi32>, vector<4x3x2xi32>, vector<3x2xi32>, vector<4x2xi32>, vector<2x3xi32>, vector<2x2xi32>) {
  %0 = vector.transfer_read %m[%i, %j, %i], %pad : memref<3x4x5xi32>, vector<4x6xi32>
  %1 = vector.transfer_read %m[%i, %j, %j], %pad, %k {permutation_map = affine_map<(a, b, c) -> (c, 0, a)>} : memref<3x4x5xi32>, vector<4x3x2xi32>
  %2 = vector.transfer_read %m[%j, %i, %i], %pad {permutation_map = affine_map<(a, b, c) -> (b, a)>} : memref<3x4x5xi32>, vector<3x2xi32>
  %3 = vector.mask %k { vector.transfer_read %m[%i, %i, %j], %pad {permutation_map = affine_map<(a, b, c) -> (b, a)>} : memref<3x4x5xi32>, vector<4x2xi32> } : vector<2x4xi1> -> vector<4x2xi32>
  %4 = vector.load %m[%i, %j, %i] : memref<3x4x5xi32>, vector<2x3xi32>
  %5 = vector.transfer_read %m[%i, %j, %i], %pad {permutation_map = affine_map<(a, b, c) -> (0, 0)>} : memref<3x4x5xi32>, vector<2x2xi32>
  return %0, %1, %2, %3, %4, %5 : vector<4x6xi32>, vector<4x3x2xi32>, vector<3x2xi32>, vector<4x2xi32>, vector<2x3xi32>, vector<2x2xi32>
}

// -----

func.func @writes(%a: memref<4x5xf32>, %b: memref<3x4x5xf32>, %c: memref<3x4x5xf32>, %d: memref<6x6xf32>, %v: vector<3x4xf32>, %k: vector<4x3xi1>, %i: index, %j: index) {
  vector.transfer_write %v, %a[%i, %j] : vector<3x4xf32>, memref<4x5xf32>
  vector.transfer_write %v, %b[%i, %j, %i], %k {permutation_map = affine_map<(a, b, c) -> (c, a)>} : vector<3x4xf32>, memref<3x4x5xf32>
  vector.mask %k { vector.transfer_write %v, %c[%j, %i, %j] {permutation_map = affine_map<(a, b, c) -> (b, a)>} : vector<3x4xf32>, memref<3x4x5xf32> } : vector<4x3xi1>
  vector.store %v, %d[%i, %j] : memref<6x6xf32>, vector<3x4xf32>
  return
}

// -----

func.func @strided(%m: memref<8x8xi16>, %pad: i16, %i: index, %j: index) -> (vector<2x5xi16>, vector<3x3xi16>) {
  %c0 = arith.constant 0 : index
  %every_other = memref.subview %m[1, 0] [3, 4] [2, 2] : memref<8x8xi16> to memref<3x4xi16, strided<[16, 2], offset: 8>>
  %0 = vector.transfer_read %every_other[%i, %j], %pad : memref<3x4xi16, strided<[16, 2], offset: 8>>, vector<2x5xi16>
  %corner = memref.subview %m[%j, 2] [%i, %j] [1, 1] : memref<8x8xi16> to memref<?x?xi16, strided<[8, 1], offset: ?>>
  %1 = vector.transfer_read %corner[%c0, %c0], %pad : memref<?x?xi16, strided<[8, 1], offset: ?>>, vector<3x3xi16>
  vector.transfer_write %1, %every_other[%j, %i] : vector<3x3xi16>, memref<3x4xi16, strided<[16, 2], offset: 8>>
  return %0, %1 : vector<2x5xi16>, vector<3x3xi16>
}

// -----

func.func @masked_accesses(%m: memref<4x8xf64>, %k: vector<5xi1>, %v: vector<5xf64>, %i: index) -> (vector<5xf64>, vector<5xf64>, vector<5xf64>) {
  %c3 = arith.constant 3 : index
  %pad = arith.constant 7.0 : f64
  %0 = vector.maskedload %m[%i, %i], %k, %v : memref<4x8xf64>, vector<5xi1>, vector<5xf64> into vector<5xf64>
  %1 = vector.expandload %m[%i, %c3], %k, %v : memref<4x8xf64>, vector<5xi1>, vector<5xf64> into vector<5xf64>
  %2 = vector.mask %k, %v { vector.transfer_read %m[%c3, %i], %pad : memref<4x8xf64>, vector<5xf64> } : vector<5xi1> -> vector<5xf64>
  vector.maskedstore %m[%i, %c3], %k, %v : memref<4x8xf64>, vector<5xi1>, vector<5xf64>
  vector.compressstore %m[%c3, %i], %k, %v : memref<4x8xf64>, vector<5xi1>, vector<5xf64>
  return %0, %1, %2 : vector<5xf64>, vector<5xf64>, vector<5xf64>
}

// -----

func.func @indexed(%m: memref<6x8xf32>, %k: vector<2x3xi1>, %v: vector<2x3xf32>, %i: index) -> (vector<2x3xf32>, vector<2x3xf32>) {
  %c0 = arith.constant 0 : index
  %steps = arith.constant dense<[[0, 9, 4], [2, 7, 1]]> : vector<2x3xi32>
  %0 = vector.gather %m[%i, %i][%steps], %k, %v : memref<6x8xf32>, vector<2x3xi32>, vector<2x3xi1>, vector<2x3xf32> into vector<2x3xf32>
  %part = memref.subview %m[1, 2] [5, 4] [1, 1] : memref<6x8xf32> to memref<5x4xf32, strided<[8, 1], offset: 10>>
  %1 = vector.gather %part[%i, %c0][%steps], %k, %v : memref<5x4xf32, strided<[8, 1], offset: 10>>, vector<2x3xi32>, vector<2x3xi1>, vector<2x3xf32> into vector<2x3xf32>
  vector.scatter %m[%i, %i][%steps], %k, %v : memref<6x8xf32>, vector<2x3xi32>, vector<2x3xi1>, vector<2x3xf32>
  return %0, %1 : vector<2x3xf32>, vector<2x3xf32>
}

// -----

func.func private @twice(%v: vector<2x3xi32>) -> vector<3x2xi32> {
  %0 = arith.addi %v, %v : vector<2x3xi32>
  %1 = vector.transpose %0, [1, 0] : vector<2x3xi32> to vector<3x2xi32>
  return %1 : vector<3x2xi32>
}
func.func @control_flow(%v: vector<2x3xi32>, %n: index, %p: i1) -> vector<3x2xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %table = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : vector<2x3xi32>
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %v) -> vector<2x3xi32> {
    %y = scf.if %p -> vector<2x3xi32> {
      %product = arith.muli %x, %table : vector<2x3xi32>
      scf.yield %product : vector<2x3xi32>
    } else {
      %t = func.call @twice(%x) : (vector<2x3xi32>) -> vector<3x2xi32>
      %cast = vector.shape_cast %t : vector<3x2xi32> to vector<2x3xi32>
      scf.yield %cast : vector<2x3xi32>
    }
    scf.yield %y : vector<2x3xi32>
  }
  %unset = ub.poison : vector<2x3xi32>
  %row = vector.extract %0[1] : vector<3xi32> from vector<2x3xi32>
  %half = vector.insert %row, %unset[0] : vector<3xi32> into vector<2x3xi32>
  %full = vector.insert %row, %half[1] : vector<3xi32> into vector<2x3xi32>
  cf.cond_br %p, ^end(%0 : vector<2x3xi32>), ^end(%full : vector<2x3xi32>)
^end(%z: vector<2x3xi32>):
  %1 = func.call @twice(%z) : (vector<2x3xi32>) -> vector<3x2xi32>
  return %1 : vector<3x2xi32>
}

// -----

func.func @on_tensors(%t: tensor<4x5xf32>, %pad: f32, %k: vector<3x2xi1>, %i: index) -> (tensor<4x5xf32>, tensor<4x5xf32>, vector<2x3xf32>) {
  %0 = vector.mask %k { vector.transfer_read %t[%i, %i], %pad {permutation_map = affine_map<(a, b) -> (b, a)>} : tensor<4x5xf32>, vector<2x3xf32> } : vector<3x2xi1> -> vector<2x3xf32>
  %1 = math.exp %0 : vector<2x3xf32>
  %2 = vector.transfer_write %1, %t[%i, %i] : vector<2x3xf32>, tensor<4x5xf32>
  %steps = arith.constant dense<[[0, 6, 4], [2, 7, 1]]> : vector<2x3xindex>
  %all = arith.constant dense<true> : vector<2x3xi1>
  %3 = vector.gather %t[%i, %i][%steps], %all, %0 : tensor<4x5xf32>, vector<2x3xindex>, vector<2x3xi1>, vector<2x3xf32> into vector<2x3xf32>
  %4 = vector.scatter %2[%i, %i][%steps], %all, %1 : tensor<4x5xf32>, vector<2x3xindex>, vector<2x3xi1>, vector<2x3xf32> -> tensor<4x5xf32>
  return %2, %4, %3 : tensor<4x5xf32>, tensor<4x5xf32>, vector<2x3xf32>
}

// -----

func.func @narrow_floats(%a: vector<2x4xbf16>, %b: vector<4xbf16>, %c: vector<2xf32>, %h: vector<2x4xf16>, %acc: vector<2xf16>) -> (vector<2xf32>, vector<2xf16>) {
  %0 = vector.contract {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>], iterator_types = ["parallel", "reduction"]} %a, %b, %c : vector<2x4xbf16>, vector<4xbf16> into vector<2xf32>
  %1 = vector.multi_reduction <add>, %h, %acc [1] : vector<2x4xf16> to vector<2xf16>
  return %0, %1 : vector<2xf32>, vector<2xf16>
}

// -----

func.func @wide_vectors_in_loops(%v: vector<6x7xi32>, %w: vector<6x7xi32>, %n: index) -> (vector<6x7xi32>, vector<6x7xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %v, %y = %w) -> (vector<6x7xi32>, vector<6x7xi32>) {
    %1 = scf.for %j = %c0 to %n step %c1 iter_args(%z = %y) -> vector<6x7xi32> {
      %product = arith.muli %z, %x : vector<6x7xi32>
      %sum = arith.addi %product, %w : vector<6x7xi32>
      scf.yield %sum : vector<6x7xi32>
    }
    scf.yield %1, %x : vector<6x7xi32>, vector<6x7xi32>
  }
  return %0#0, %0#1 : vector<6x7xi32>, vector<6x7xi32>
}
