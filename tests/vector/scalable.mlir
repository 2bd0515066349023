// Programs on scalable vectors, whose results depend on vscale. Each is valid for a vscale up to 4 and indices from 0 to 2.

func.func @strip_mined(%x: memref<37xf32>, %y: memref<37xf32>, %a: f32) -> (f32, index) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %n = arith.constant 37 : index
  %vscale = vector.vscale
  %step = arith.muli %vscale, %c4 : index
  %zeros = arith.constant dense<0.0> : vector<[4]xf32>
  %as = vector.broadcast %a : f32 to vector<[4]xf32>
  %sums = scf.for %i = %c0 to %n step %step iter_args(%sum = %zeros) -> vector<[4]xf32> {
    %left = arith.subi %n, %i : index
    %on = vector.create_mask %left : vector<[4]xi1>
    %xs = vector.maskedload %x[%i], %on, %zeros : memref<37xf32>, vector<[4]xi1>, vector<[4]xf32> into vector<[4]xf32>
    %ys = vector.mask %on { vector.transfer_read %y[%i], %a {in_bounds = [true]} : memref<37xf32>, vector<[4]xf32> } : vector<[4]xi1> -> vector<[4]xf32>
    %r = vector.fma %as, %xs, %ys : vector<[4]xf32>
    vector.maskedstore %y[%i], %on, %r : memref<37xf32>, vector<[4]xi1>, vector<[4]xf32>
    %next = arith.addf %sum, %r : vector<[4]xf32>
    scf.yield %next : vector<[4]xf32>
  }
  %total = vector.reduction <add>, %sums, %a : vector<[4]xf32> into f32
  return %total, %vscale : f32, index
}

// -----

func.func @transfers(%m: memref<3x9x11xi32>, %out: memref<4x3x20xi32>, %turned: memref<20x5xi32>, %pad: i32, %i: index, %j: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c7 = arith.constant 7 : index
  %before = arith.subi %i, %c2 : index
  %rows = vector.transfer_read %m[%i, %c7, %before], %pad : memref<3x9x11xi32>, vector<3x[4]xi32>
  vector.transfer_write %rows, %out[%c0, %c0, %before] : vector<3x[4]xi32>, memref<4x3x20xi32>
  %on = vector.create_mask %c7, %c2 : vector<[4]x3xi1>
  %columns = vector.transfer_read %m[%j, %i, %j], %pad, %on {permutation_map = affine_map<(a, b, c) -> (c, b)>} : memref<3x9x11xi32>, vector<3x[4]xi32>
  vector.transfer_write %columns, %out[%c1, %c0, %j] : vector<3x[4]xi32>, memref<4x3x20xi32>
  %repeated = vector.transfer_read %m[%i, %j, %i], %pad {permutation_map = affine_map<(a, b, c) -> (a, 0)>} : memref<3x9x11xi32>, vector<3x[4]xi32>
  %same = vector.transfer_read %m[%i, %j, %i], %pad {permutation_map = affine_map<(a, b, c) -> (0, c)>} : memref<3x9x11xi32>, vector<3x[4]xi32>
  %both = arith.addi %repeated, %same : vector<3x[4]xi32>
  vector.store %both, %out[%c2, %c0, %j] : memref<4x3x20xi32>, vector<3x[4]xi32>
  %view = memref.subview %m[0, 0, 1] [3, 9, 5] [1, 1, 2] : memref<3x9x11xi32> to memref<3x9x5xi32, strided<[99, 11, 2], offset: 1>>
  %gaps = vector.transfer_read %view[%j, %i, %j], %pad : memref<3x9x5xi32, strided<[99, 11, 2], offset: 1>>, vector<3x[4]xi32>
  %some = vector.create_mask %j, %c7 : vector<3x[4]xi1>
  vector.maskedstore %out[%c3, %c0, %i], %some, %gaps : memref<4x3x20xi32>, vector<3x[4]xi1>, vector<3x[4]xi32>
  %loaded = vector.load %out[%c1, %c0, %i] : memref<4x3x20xi32>, vector<3x[4]xi32>
  vector.transfer_write %loaded, %turned[%j, %i], %on {permutation_map = affine_map<(a, b) -> (b, a)>} : vector<3x[4]xi32>, memref<20x5xi32>
  return
}

// -----

func.func @indexed(%m: memref<6x8xf64>, %out: memref<7x9xf64>, %i: index) {
  %c5 = arith.constant 5 : index
  %steps = vector.step : vector<[2]xindex>
  %threes = arith.constant dense<3> : vector<[2]xindex>
  %at = arith.muli %steps, %threes : vector<[2]xindex>
  %narrow = arith.index_cast %at : vector<[2]xindex> to vector<[2]xi32>
  %on = vector.create_mask %c5 : vector<[2]xi1>
  %all = vector.constant_mask [2] : vector<[2]xi1>
  %ones = arith.constant dense<1.0> : vector<[2]xf64>
  %v = vector.gather %m[%i, %i] [%narrow], %on, %ones : memref<6x8xf64>, vector<[2]xi32>, vector<[2]xi1>, vector<[2]xf64> into vector<[2]xf64>
  vector.scatter %out[%i, %c5] [%at], %all, %v : memref<7x9xf64>, vector<[2]xindex>, vector<[2]xi1>, vector<[2]xf64>
  return
}

// -----

func.func @rearrange(%m: memref<2x3x32xi16>, %out: memref<32x3x2xi16>, %bytes: memref<2x64xi8>, %f: vector<3x1xi16>, %i: index) -> (i16, vector<3x2xi16>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = vector.load %m[%c0, %c0, %c0] : memref<2x3x32xi16>, vector<2x3x[8]xi16>
  %stretched = vector.broadcast %f : vector<3x1xi16> to vector<2x3x[8]xi16>
  %keep = vector.constant_mask [1, 2, 8] : vector<2x3x[8]xi1>
  %mixed = arith.select %keep, %stretched, %v : vector<2x3x[8]xi1>, vector<2x3x[8]xi16>
  %row = vector.extract %mixed[1, %i] : vector<[8]xi16> from vector<2x3x[8]xi16>
  %put = vector.insert %row, %mixed[0, %i] : vector<[8]xi16> into vector<2x3x[8]xi16>
  %six = vector.shape_cast %put : vector<2x3x[8]xi16> to vector<6x1x[8]xi16>
  %two = vector.extract_strided_slice %six {offsets = [3], sizes = [2], strides = [1]} : vector<6x1x[8]xi16> to vector<2x1x[8]xi16>
  %back = vector.insert_strided_slice %two, %put {offsets = [0, 1, 0], strides = [1, 1, 1]} : vector<2x1x[8]xi16> into vector<2x3x[8]xi16>
  %t = vector.transpose %back, [2, 1, 0] : vector<2x3x[8]xi16> to vector<[8]x3x2xi16>
  %vscale = vector.vscale
  %c8 = arith.constant 8 : index
  %count = arith.muli %vscale, %c8 : index
  %last = arith.subi %count, %c1 : index
  %plane = vector.extract %t[%last] : vector<3x2xi16> from vector<[8]x3x2xi16>
  %one = vector.extract %back[1, 2, %last] : i16 from vector<2x3x[8]xi16>
  %moved = vector.insert %plane, %t[%i] : vector<3x2xi16> into vector<[8]x3x2xi16>
  %changed = vector.insert %one, %moved[5, %i, 1] : i16 into vector<[8]x3x2xi16>
  vector.store %changed, %out[%c0, %c0, %c0] : memref<32x3x2xi16>, vector<[8]x3x2xi16>
  %pair = vector.shape_cast %two : vector<2x1x[8]xi16> to vector<2x[8]xi16>
  %split = vector.bitcast %pair : vector<2x[8]xi16> to vector<2x[16]xi8>
  vector.store %split, %bytes[%c0, %c0] : memref<2x64xi8>, vector<2x[16]xi8>
  return %one, %plane : i16, vector<3x2xi16>
}

// -----

func.func @reductions(%m: memref<3x16x2xf32>, %out: memref<16xf32>, %n: memref<32xi16>, %acc: vector<3xf32>, %s: f32, %i: index) -> (vector<3xf32>, f32, i16, i16, i16, i1) {
  %c0 = arith.constant 0 : index
  %c11 = arith.constant 11 : index
  %v = vector.load %m[%c0, %c0, %c0] : memref<3x16x2xf32>, vector<3x[4]x2xf32>
  %on = vector.create_mask %c11, %c11, %i : vector<3x[4]x2xi1>
  %0 = vector.mask %on { vector.multi_reduction <add>, %v, %acc [1, 2] : vector<3x[4]x2xf32> to vector<3xf32> } : vector<3x[4]x2xi1> -> vector<3xf32>
  %1 = vector.multi_reduction <minnumf>, %v, %s [0, 1, 2] : vector<3x[4]x2xf32> to f32
  %old = vector.load %out[%c0] : memref<16xf32>, vector<[4]xf32>
  %new = vector.mask %on { vector.multi_reduction <maximumf>, %v, %old [2, 0] : vector<3x[4]x2xf32> to vector<[4]xf32> } : vector<3x[4]x2xi1> -> vector<[4]xf32>
  vector.store %new, %out[%c0] : memref<16xf32>, vector<[4]xf32>
  %w = vector.load %n[%c0] : memref<32xi16>, vector<[8]xi16>
  %some = vector.create_mask %c11 : vector<[8]xi1>
  %2 = vector.mask %some { vector.reduction <mul>, %w : vector<[8]xi16> into i16 } : vector<[8]xi1> -> i16
  %3 = vector.reduction <xor>, %w, %2 : vector<[8]xi16> into i16
  %4 = vector.reduction <minui>, %w : vector<[8]xi16> into i16
  %5 = vector.reduction <and>, %some : vector<[8]xi1> into i1
  return %0, %1, %2, %3, %4, %5 : vector<3xf32>, f32, i16, i16, i16, i1
}

// -----

#matmul = {indexing_maps = [affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (j, i)>], iterator_types = ["parallel", "parallel", "reduction"]}
#matvec = {indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>], iterator_types = ["parallel", "reduction"]}
func.func @products(%a: vector<3x2xf32>, %b: memref<3x16xf32>, %c: memref<16x2xf32>, %d: memref<2x16xf32>, %q: memref<3x64xi8>, %sums: vector<2xi32>, %s: f32, %i: index) -> vector<2xi32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c7 = arith.constant 7 : index
  %bs = vector.load %b[%c0, %c0] : memref<3x16xf32>, vector<3x[4]xf32>
  %cs = vector.load %c[%c0, %c0] : memref<16x2xf32>, vector<[4]x2xf32>
  %on = vector.create_mask %c2, %c7, %i : vector<2x[4]x3xi1>
  %0 = vector.mask %on { vector.contract #matmul %a, %bs, %cs : vector<3x2xf32>, vector<3x[4]xf32> into vector<[4]x2xf32> } : vector<2x[4]x3xi1> -> vector<[4]x2xf32>
  vector.store %0, %c[%c0, %c0] : memref<16x2xf32>, vector<[4]x2xf32>
  %column = vector.extract %a[1] : vector<2xf32> from vector<3x2xf32>
  %row = vector.extract %bs[2] : vector<[4]xf32> from vector<3x[4]xf32>
  %axpy = vector.outerproduct %row, %s, %row : vector<[4]xf32>, f32
  %first = vector.outerproduct %column, %axpy : vector<2xf32>, vector<[4]xf32>
  %some = vector.create_mask %i, %c7 : vector<2x[4]xi1>
  %1 = scf.for %k = %c0 to %c2 step %c2 iter_args(%acc = %first) -> vector<2x[4]xf32> {
    %next = vector.mask %some { vector.outerproduct %column, %row, %acc : vector<2xf32>, vector<[4]xf32> } : vector<2x[4]xi1> -> vector<2x[4]xf32>
    scf.yield %next : vector<2x[4]xf32>
  }
  vector.store %1, %d[%c0, %c0] : memref<2x16xf32>, vector<2x[4]xf32>
  %x = vector.load %q[%c0, %c0] : memref<3x64xi8>, vector<2x[16]xi8>
  %y = vector.load %q[%c2, %c0] : memref<3x64xi8>, vector<[16]xi8>
  %2 = vector.contract #matvec %x, %y, %sums : vector<2x[16]xi8>, vector<[16]xi8> into vector<2xi32>
  return %2 : vector<2xi32>
}

// -----

func.func @control_flow(%m: memref<16x2xi32>, %out: memref<3x16x2xi32>, %p: i1, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %v = vector.load %m[%c0, %c0] : memref<16x2xi32>, vector<[4]x2xi32>
  %w = scf.if %p -> vector<[4]x2xi32> {
    %squares = arith.muli %v, %v : vector<[4]x2xi32>
    scf.yield %squares : vector<[4]x2xi32>
  } else {
    scf.yield %v : vector<[4]x2xi32>
  }
  %r:2 = scf.while (%i = %c0, %x = %w) : (index, vector<[4]x2xi32>) -> (index, vector<[4]x2xi32>) {
    %more = arith.cmpi slt, %i, %n : index
    scf.condition(%more) %i, %x : index, vector<[4]x2xi32>
  } do {
  ^bb0(%i: index, %x: vector<[4]x2xi32>):
    %next = arith.addi %i, %c1 : index
    %sum = arith.addi %x, %v : vector<[4]x2xi32>
    scf.yield %next, %sum : index, vector<[4]x2xi32>
  }
  %chosen = arith.select %p, %r#1, %v : vector<[4]x2xi32>
  scf.forall (%task) in (3) {
    vector.store %chosen, %out[%task, %c0, %c0] : memref<3x16x2xi32>, vector<[4]x2xi32>
  }
  return
}

// -----

func.func @functions(%x: memref<16xf32>, %out: memref<6x16xf32>, %wide: memref<16xf64>, %half: memref<16xf16>, %brain: memref<16xbf16>) {
  %c0 = arith.constant 0 : index
  %v = vector.load %x[%c0] : memref<16xf32>, vector<[4]xf32>
  %large = arith.constant dense<1.0e30> : vector<[4]xf32>
  %odd = arith.constant dense<0.7> : vector<[4]xf32>
  %huge = arith.mulf %v, %large : vector<[4]xf32>
  %exp = math.exp %v : vector<[4]xf32>
  %tanh = math.tanh %v : vector<[4]xf32>
  %sin = math.sin %huge : vector<[4]xf32>
  %pow = math.powf %exp, %v : vector<[4]xf32>
  %rem = arith.remf %v, %odd : vector<[4]xf32>
  %rsqrt = math.rsqrt %exp : vector<[4]xf32>
  %0 = ub.poison : vector<6x[4]xf32>
  %1 = vector.insert %exp, %0[0] : vector<[4]xf32> into vector<6x[4]xf32>
  %2 = vector.insert %tanh, %1[1] : vector<[4]xf32> into vector<6x[4]xf32>
  %3 = vector.insert %sin, %2[2] : vector<[4]xf32> into vector<6x[4]xf32>
  %4 = vector.insert %pow, %3[3] : vector<[4]xf32> into vector<6x[4]xf32>
  %5 = vector.insert %rem, %4[4] : vector<[4]xf32> into vector<6x[4]xf32>
  %6 = vector.insert %rsqrt, %5[5] : vector<[4]xf32> into vector<6x[4]xf32>
  vector.store %6, %out[%c0, %c0] : memref<6x16xf32>, vector<6x[4]xf32>
  %double = arith.extf %v : vector<[4]xf32> to vector<[4]xf64>
  %root = math.cbrt %double : vector<[4]xf64>
  %rounded = math.floor %root : vector<[4]xf64>
  vector.store %rounded, %wide[%c0] : memref<16xf64>, vector<[4]xf64>
  %h = vector.load %half[%c0] : memref<16xf16>, vector<[4]xf16>
  %hh = arith.mulf %h, %h : vector<[4]xf16>
  vector.store %hh, %half[%c0] : memref<16xf16>, vector<[4]xf16>
  %b = arith.truncf %rem : vector<[4]xf32> to vector<[4]xbf16>
  vector.store %b, %brain[%c0] : memref<16xbf16>, vector<[4]xbf16>
  return
}

// -----

func.func @signs_of_a_few_bits(%x: memref<64xi8>, %out: memref<64xi32>) {
  %c0 = arith.constant 0 : index
  %v = vector.load %x[%c0] : memref<64xi8>, vector<[16]xi8>
  %far = arith.constant dense<28> : vector<[16]xi32>
  %wide = arith.extui %v : vector<[16]xi8> to vector<[16]xi32>
  %up = arith.shli %wide, %far : vector<[16]xi32>
  %nibble = arith.shrsi %up, %far : vector<[16]xi32>
  %bit = arith.trunci %v : vector<[16]xi8> to vector<[16]xi1>
  %sign = arith.extsi %bit : vector<[16]xi1> to vector<[16]xi32>
  %sum = arith.addi %nibble, %sign : vector<[16]xi32>
  vector.store %sum, %out[%c0] : memref<64xi32>, vector<[16]xi32>
  return
}
