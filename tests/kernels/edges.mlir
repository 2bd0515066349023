// Each part is a program for test_edges.py, named by its first comment. All of them may use these maps.
#i = affine_map<(i) -> (i)>
#ij = affine_map<(i, j) -> (i, j)>
#ji = affine_map<(i, j) -> (j, i)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>
// -----
// a_piece_of_a_concatenation_is_an_update_of_a_tensor_that_is_needed_later
func.func @main(%x: tensor<8xf32>, %u: tensor<2xf32>, %i: tensor<i32>) -> (tensor<16xf32>, tensor<8xf32>) {
  %a = stablehlo.exponential %x : tensor<8xf32>
  %b = stablehlo.dynamic_update_slice %a, %u, %i : (tensor<8xf32>, tensor<2xf32>, tensor<i32>) -> tensor<8xf32>
  %c = stablehlo.concatenate %b, %x, dim = 0 : (tensor<8xf32>, tensor<8xf32>) -> tensor<16xf32>
  %d = stablehlo.dynamic_slice %c, %i, sizes = [8] : (tensor<16xf32>, tensor<i32>) -> tensor<8xf32>
  %e = stablehlo.add %a, %d : tensor<8xf32>
  return %c, %e : tensor<16xf32>, tensor<8xf32>
}
// -----
// an_output_that_is_only_written_along_its_diagonal
func.func @main(%x: tensor<5xf32>, %y: tensor<5x5xf32>) -> tensor<5x5xf32> {
  %r = linalg.generic {indexing_maps = [#i, affine_map<(i) -> (i, i)>], iterator_types = ["parallel"]} ins(%x : tensor<5xf32>) outs(%y : tensor<5x5xf32>) {
  ^bb0(%a: f32, %o: f32):
    linalg.yield %a : f32
  } -> tensor<5x5xf32>
  return %r : tensor<5x5xf32>
}
// -----
// a_fill_of_a_computed_tensor
func.func @main(%x: tensor<8xf32>, %s: f32) -> (tensor<8xf32>, tensor<8xf32>) {
  %a = math.exp %x : tensor<8xf32>
  %f = linalg.fill ins(%s : f32) outs(%a : tensor<8xf32>) -> tensor<8xf32>
  %b = arith.addf %a, %x : tensor<8xf32>
  return %f, %b : tensor<8xf32>, tensor<8xf32>
}
// -----
// a_body_on_tensors_loads_from_a_memref_that_is_then_changed
func.func @main(%x: tensor<8xf32>, %m: memref<8xf32>, %s: f32) -> tensor<8xf32> {
  %c0 = arith.constant 0 : index
  %a = linalg.generic {indexing_maps = [#i], iterator_types = ["parallel"]} outs(%x : tensor<8xf32>) {
  ^bb0(%o: f32):
    %n = linalg.index 0 : index
    %v = memref.load %m[%n] : memref<8xf32>
    linalg.yield %v : f32
  } -> tensor<8xf32>
  memref.store %s, %m[%c0] : memref<8xf32>
  %b = arith.addf %a, %x : tensor<8xf32>
  return %b : tensor<8xf32>
}
// -----
// a_loop_inside_a_forall
func.func @main(%m: memref<4x9xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  scf.forall (%i) in (4) {
    scf.for %j = %c0 to %c9 step %c1 {
      %v = memref.load %m[%i, %j] : memref<4x9xf32>
      %w = arith.mulf %v, %v : f32
      memref.store %w, %m[%i, %j] : memref<4x9xf32>
    }
  }
  return
}
// -----
// a_forall_inside_a_forall
func.func @main(%m: memref<40x90xf32>) {
  scf.forall (%i) in (40) {
    scf.forall (%j) in (90) {
      %v = memref.load %m[%i, %j] : memref<40x90xf32>
      %w = arith.mulf %v, %v : f32
      memref.store %w, %m[%i, %j] : memref<40x90xf32>
    }
  }
  return
}
// -----
// each_iteration_of_a_forall_has_its_own_scratch
func.func @main(%m: memref<8x50000xf32>, %r: memref<8x50000xf32>) {
  scf.forall (%i) in (8) {
    %a = memref.alloc() : memref<50000xf32>
    %b = memref.alloc() : memref<50000xf32>
    %from = memref.subview %m[%i, 0] [1, 50000] [1, 1] : memref<8x50000xf32> to memref<50000xf32, strided<[1], offset: ?>>
    %to = memref.subview %r[%i, 0] [1, 50000] [1, 1] : memref<8x50000xf32> to memref<50000xf32, strided<[1], offset: ?>>
    memref.copy %from, %a : memref<50000xf32, strided<[1], offset: ?>> to memref<50000xf32>
    memref.copy %a, %b : memref<50000xf32> to memref<50000xf32>
    memref.copy %b, %to : memref<50000xf32> to memref<50000xf32, strided<[1], offset: ?>>
  }
  return
}
// -----
// a_forall_with_bounds_that_are_known_only_at_run_time
// VALUES: integers=0:9
func.func @main(%m: memref<9xf32>, %n: index) {
  scf.forall (%i) in (%n) {
    %v = memref.load %m[%i] : memref<9xf32>
    %w = arith.mulf %v, %v : f32
    memref.store %w, %m[%i] : memref<9xf32>
  }
  return
}
// -----
// a_forall_with_shared_outputs
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %r = scf.forall (%i) in (4) shared_outs(%o = %x) -> (tensor<4x8xf32>) {
    %s = tensor.extract_slice %o[%i, 0] [1, 8] [1, 1] : tensor<4x8xf32> to tensor<8xf32>
    %e = math.exp %s : tensor<8xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %e into %o[%i, 0] [1, 8] [1, 1] : tensor<8xf32> into tensor<4x8xf32>
    }
  }
  return %r : tensor<4x8xf32>
}
// -----
// a_carried_tensor_that_shrinks
// REFUSED: must keep its size
func.func @main(%x: tensor<8xf32>) -> (index, f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %any = tensor.cast %x : tensor<8xf32> to tensor<?xf32>
  %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %any) -> tensor<?xf32> {
    %n = tensor.dim %t, %c0 : tensor<?xf32>
    %less = arith.subi %n, %c1 : index
    %s = tensor.extract_slice %t[1] [%less] [1] : tensor<?xf32> to tensor<?xf32>
    scf.yield %s : tensor<?xf32>
  }
  %size = tensor.dim %r, %c0 : tensor<?xf32>
  %first = tensor.extract %r[%c0] : tensor<?xf32>
  return %size, %first : index, f32
}
// -----
// a_fresh_buffer_goes_round_a_loop_of_blocks
// REFUSED: inside a loop that carries a memref
func.func @main(%m: memref<2xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  cf.br ^loop(%c0, %m : index, memref<2xf32>)
^loop(%i: index, %old: memref<2xf32>):
  %new = memref.alloc() : memref<2xf32>
  %a = memref.load %old[%c0] : memref<2xf32>
  memref.store %a, %new[%c1] : memref<2xf32>
  %b = memref.load %old[%c1] : memref<2xf32>
  memref.store %b, %new[%c0] : memref<2xf32>
  %next = arith.addi %i, %c1 : index
  %more = arith.cmpi slt, %next, %c3 : index
  cf.cond_br %more, ^loop(%next, %new : index, memref<2xf32>), ^end
^end:
  memref.copy %new, %m : memref<2xf32> to memref<2xf32>
  return
}
// -----
// bound_weights_pick_from_a_table_of_integers
// VALUES: bind=1,2 integers=0:16
func.func @main(%x: tensor<4x64xf32>, %q: tensor<64x32xi8>, %table: tensor<16xi8>) -> tensor<4x32xf32> {
  %zero = arith.constant dense<0.0> : tensor<4x32xf32>
  %r = linalg.generic {indexing_maps = [#mk, #kn, #mn], iterator_types = ["parallel", "parallel", "reduction"]} ins(%x, %q : tensor<4x64xf32>, tensor<64x32xi8>) outs(%zero : tensor<4x32xf32>) {
  ^bb0(%a: f32, %code: i8, %o: f32):
    %at = arith.index_cast %code : i8 to index
    %entry = tensor.extract %table[%at] : tensor<16xi8>
    %c15 = arith.constant 15 : i8
    %low = arith.andi %entry, %c15 : i8
    %w = arith.sitofp %low : i8 to f32
    %p = arith.mulf %a, %w : f32
    %s = arith.addf %o, %p : f32
    linalg.yield %s : f32
  } -> tensor<4x32xf32>
  return %r : tensor<4x32xf32>
}
// -----
// a_true_bit_is_minus_one_when_it_is_signed
// VALUES: activations=i16 tolerance=1e-3
func.func @main(%x: tensor<4x64xf32>, %q: tensor<64x32xi1>) -> tensor<4x32xf32> {
  %zero = arith.constant dense<0.0> : tensor<4x32xf32>
  %r = linalg.generic {indexing_maps = [#mk, #kn, #mn], iterator_types = ["parallel", "parallel", "reduction"]} ins(%x, %q : tensor<4x64xf32>, tensor<64x32xi1>) outs(%zero : tensor<4x32xf32>) {
  ^bb0(%a: f32, %bit: i1, %o: f32):
    %w = arith.sitofp %bit : i1 to f32
    %p = arith.mulf %a, %w : f32
    %s = arith.addf %o, %p : f32
    linalg.yield %s : f32
  } -> tensor<4x32xf32>
  return %r : tensor<4x32xf32>
}
// -----
// a_product_that_reads_its_own_accumulator_is_not_reassociated
// VALUES: activations=i16 integers=0:2 tolerance=1e-3
func.func @main(%x: tensor<4x8xf32>, %q: tensor<8x32xi8>, %y: tensor<4x32xf32>) -> tensor<4x32xf32> {
  %r = linalg.generic {indexing_maps = [#mk, #kn, #mn], iterator_types = ["parallel", "parallel", "reduction"]} ins(%x, %q : tensor<4x8xf32>, tensor<8x32xi8>) outs(%y : tensor<4x32xf32>) {
  ^bb0(%a: f32, %code: i8, %o: f32):
    %w = arith.sitofp %code : i8 to f32
    %scaled = arith.mulf %a, %o : f32
    %p = arith.mulf %scaled, %w : f32
    %s = arith.addf %o, %p : f32
    linalg.yield %s : f32
  } -> tensor<4x32xf32>
  return %r : tensor<4x32xf32>
}
// -----
// the_range_of_a_tensor_that_is_only_partly_written
func.func @main(%x: tensor<32x32xi8>, %w: tensor<32x32xi32>) -> tensor<32x32xi32> {
  %one = arith.constant 1 : i32
  %d = linalg.generic {indexing_maps = [affine_map<(i) -> (i, i)>], iterator_types = ["parallel"]} outs(%w : tensor<32x32xi32>) {
  ^bb0(%o: i32):
    linalg.yield %one : i32
  } -> tensor<32x32xi32>
  %zero = arith.constant dense<0> : tensor<32x32xi32>
  %r = linalg.matmul ins(%x, %d : tensor<32x32xi8>, tensor<32x32xi32>) outs(%zero : tensor<32x32xi32>) -> tensor<32x32xi32>
  return %r : tensor<32x32xi32>
}
// -----
// the_sum_of_an_integer_product_is_read_through_a_division
// VALUES: bind=1
func.func @main(%x: tensor<16x32xi8>, %w: tensor<32x24xi8>, %s: tensor<96xi32>) -> tensor<i32> {
  %zero = arith.constant dense<0> : tensor<16x24xi32>
  %p = linalg.matmul ins(%x, %w : tensor<16x32xi8>, tensor<32x24xi8>) outs(%zero : tensor<16x24xi32>) -> tensor<16x24xi32>
  %flat = tensor.collapse_shape %p [[0, 1]] : tensor<16x24xi32> into tensor<384xi32>
  %start = arith.constant dense<0> : tensor<i32>
  %r = linalg.generic {indexing_maps = [#i, affine_map<(i) -> (i floordiv 4)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]} ins(%flat, %s : tensor<384xi32>, tensor<96xi32>) outs(%start : tensor<i32>) {
  ^bb0(%a: i32, %b: i32, %o: i32):
    %m = arith.xori %a, %b : i32
    %t = arith.addi %o, %m : i32
    linalg.yield %t : i32
  } -> tensor<i32>
  return %r : tensor<i32>
}
// -----
// overlapping_views_are_walked_in_order
func.func @main(%m: memref<100xf32>) {
  %a = memref.subview %m[0] [99] [1] : memref<100xf32> to memref<99xf32, strided<[1]>>
  %b = memref.subview %m[1] [99] [1] : memref<100xf32> to memref<99xf32, strided<[1], offset: 1>>
  linalg.add ins(%a, %b : memref<99xf32, strided<[1]>>, memref<99xf32, strided<[1], offset: 1>>) outs(%b : memref<99xf32, strided<[1], offset: 1>>)
  return
}
// -----
// two_results_in_different_orders_from_an_index_and_a_scalar
func.func @main(%x: tensor<19x37xf32>, %s: f32, %y: tensor<37x19xi8>) -> (tensor<19x37xf32>, tensor<37x19xi8>) {
  %r:2 = linalg.generic {indexing_maps = [#ij, affine_map<(i, j) -> ()>, #ij, #ji], iterator_types = ["parallel", "parallel"]} ins(%x, %s : tensor<19x37xf32>, f32) outs(%x, %y : tensor<19x37xf32>, tensor<37x19xi8>) {
  ^bb0(%a: f32, %b: f32, %o: f32, %p: i8):
    %j = linalg.index 1 : index
    %c = arith.constant 300 : index
    %far = arith.muli %j, %c : index
    %n = arith.index_cast %far : index to i8
    %k = arith.index_cast %c : index to i8
    %t = arith.addi %n, %p : i8
    %u = arith.addi %t, %k : i8
    %v = arith.mulf %a, %b : f32
    %w = arith.addf %v, %o : f32
    linalg.yield %w, %u : f32, i8
  } -> (tensor<19x37xf32>, tensor<37x19xi8>)
  return %r#0, %r#1 : tensor<19x37xf32>, tensor<37x19xi8>
}
// -----
// two_reductions_start_from_one_tensor_and_swap_their_accumulators
func.func @main(%x: tensor<19x37xf32>, %y: tensor<19xf32>) -> (tensor<19xf32>, tensor<19xf32>, tensor<19xf32>) {
  %e = math.exp %y : tensor<19xf32>
  %r:2 = linalg.generic {indexing_maps = [#ij, #row, #row, #row], iterator_types = ["parallel", "reduction"]} ins(%x, %e : tensor<19x37xf32>, tensor<19xf32>) outs(%e, %e : tensor<19xf32>, tensor<19xf32>) {
  ^bb0(%a: f32, %b: f32, %o: f32, %p: f32):
    %s = arith.addf %p, %a : f32
    %t = arith.subf %o, %b : f32
    linalg.yield %s, %t : f32, f32
  } -> (tensor<19xf32>, tensor<19xf32>)
  %d = arith.mulf %r#0, %r#1 : tensor<19xf32>
  return %r#1, %d, %r#1 : tensor<19xf32>, tensor<19xf32>, tensor<19xf32>
}
// -----
// tensors_swap_places_in_a_loop_of_blocks
func.func @main(%x: tensor<8xf32> {tf.aliasing_output = 1 : i32}, %y: tensor<8xf32> {tf.aliasing_output = 0 : i32}) -> (tensor<8xf32>, tensor<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  cf.br ^loop(%c0, %x, %y : index, tensor<8xf32>, tensor<8xf32>)
^end:
  return %sum, %x : tensor<8xf32>, tensor<8xf32>
^loop(%i: index, %a: tensor<8xf32>, %b: tensor<8xf32>):
  %v = tensor.extract %b[%c3] : tensor<8xf32>
  %u = tensor.insert %v into %a[%i] : tensor<8xf32>
  %sum = arith.addf %u, %y : tensor<8xf32>
  %next = arith.addi %i, %c1 : index
  %more = arith.cmpi slt, %next, %c3 : index
  cf.cond_br %more, ^loop(%next, %b, %u : index, tensor<8xf32>, tensor<8xf32>), ^end
}
// -----
// a_splat_is_read_as_vectors_and_updated
func.func @main(%v: vector<4xf32>, %i: index) -> (vector<2x4xf32>, tensor<3x8xf32>) {
  %splat = arith.constant dense<2.5> : tensor<3x8xf32>
  %pad = arith.constant 0.0 : f32
  %w = vector.transfer_write %v, %splat[%i, %i] : vector<4xf32>, tensor<3x8xf32>
  %r = vector.transfer_read %splat[%i, %i], %pad : tensor<3x8xf32>, vector<2x4xf32>
  return %r, %w : vector<2x4xf32>, tensor<3x8xf32>
}
// -----
// state_that_only_one_kernel_touches_lasts_from_one_iteration_to_the_next
func.func @main(%x: tensor<6x40xf32>) -> tensor<6x40xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %e = tensor.empty() : tensor<6x40xf32>
  %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %e, %y = %x) -> (tensor<6x40xf32>, tensor<6x40xf32>) {
    %first = arith.cmpi eq, %i, %c0 : index
    %n = linalg.generic {indexing_maps = [#ij, #ij], iterator_types = ["parallel", "parallel"]} ins(%x : tensor<6x40xf32>) outs(%t : tensor<6x40xf32>) {
    ^bb0(%a: f32, %o: f32):
      %s = math.sin %o : f32
      %v = arith.select %first, %a, %s : f32
      linalg.yield %v : f32
    } -> tensor<6x40xf32>
    %z = arith.addf %n, %n : tensor<6x40xf32>
    scf.yield %n, %z : tensor<6x40xf32>, tensor<6x40xf32>
  }
  return %r#1 : tensor<6x40xf32>
}
// -----
// a_narrow_counter_would_wrap_after_its_last_step
func.func @main(%x: i8) -> i8 {
  %c0 = arith.constant 0 : i8
  %step = arith.constant 50 : i8
  %end = arith.constant 120 : i8
  %r = scf.for %i = %c0 to %end step %step iter_args(%s = %x) -> i8 : i8 {
    %t = arith.addi %s, %i : i8
    scf.yield %t : i8
  }
  return %r : i8
}
// -----
// a_sum_that_nothing_in_its_body_follows
// VALUES: tolerance=1e-2
func.func @main(%x: tensor<5x8xf16>, %w: tensor<8x9xf16>, %count: tensor<3xf16>) -> tensor<5x9xf16> {
  %zero = arith.constant dense<0.0> : tensor<5x9xf16>
  %r = linalg.generic {indexing_maps = [affine_map<(m, n, k, c) -> (m, k)>, affine_map<(m, n, k, c) -> (k, n)>, affine_map<(m, n, k, c) -> (c)>, affine_map<(m, n, k, c) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction", "reduction"]} ins(%x, %w, %count : tensor<5x8xf16>, tensor<8x9xf16>, tensor<3xf16>) outs(%zero : tensor<5x9xf16>) {
  ^bb0(%a: f16, %b: f16, %c: f16, %o: f16):
    %p = arith.mulf %a, %b : f16
    %s = arith.addf %o, %p : f16
    linalg.yield %s : f16
  } -> tensor<5x9xf16>
  return %r : tensor<5x9xf16>
}
// -----
// a_product_reads_an_operand_through_a_division_and_a_remainder
func.func @main(%x: tensor<30x10xf32>, %w: tensor<3x10x7xf32>, %y: tensor<30x19xf32>) -> tensor<30x19xf32> {
  %r = linalg.generic {indexing_maps = [#mk, affine_map<(m, n, k) -> (n floordiv 7, k, n mod 7)>, #mn], iterator_types = ["parallel", "parallel", "reduction"]} ins(%x, %w : tensor<30x10xf32>, tensor<3x10x7xf32>) outs(%y : tensor<30x19xf32>) {
  ^bb0(%a: f32, %b: f32, %o: f32):
    %e = math.exp %b : f32
    %p = arith.mulf %a, %e : f32
    %s = arith.addf %o, %p : f32
    linalg.yield %s : f32
  } -> tensor<30x19xf32>
  return %r : tensor<30x19xf32>
}
// -----
// a_body_holds_a_loop_and_a_branch
func.func @main(%x: tensor<3x20xf32>, %y: tensor<3xf32>) -> tensor<3xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = linalg.generic {indexing_maps = [#ij, #row], iterator_types = ["parallel", "reduction"]} ins(%x : tensor<3x20xf32>) outs(%y : tensor<3xf32>) {
  ^bb0(%a: f32, %o: f32):
    %i = linalg.index 0 : index
    %t = scf.for %k = %c0 to %i step %c1 iter_args(%s = %a) -> f32 {
      %is = arith.cmpf olt, %s, %a : f32
      %v = scf.if %is -> f32 {
        %other = tensor.extract %y[%k] : tensor<3xf32>
        scf.yield %other : f32
      } else {
        %half = math.sin %s : f32
        scf.yield %half : f32
      }
      scf.yield %v : f32
    }
    %sum = arith.addf %o, %t : f32
    linalg.yield %sum : f32
  } -> tensor<3xf32>
  return %r : tensor<3xf32>
}
// -----
// a_body_with_two_results_from_one_op_and_an_affine_index
func.func @main(%x: tensor<5x37xi32>, %t: tensor<50xindex>) -> (tensor<5x37xi32>, tensor<5x37xi1>, tensor<5x37xindex>) {
  %bits = tensor.empty() : tensor<5x37xi1>
  %places = tensor.empty() : tensor<5x37xindex>
  %r:3 = linalg.generic {indexing_maps = [#ij, #ij, #ij], iterator_types = ["parallel", "parallel"]} outs(%x, %bits, %places : tensor<5x37xi32>, tensor<5x37xi1>, tensor<5x37xindex>) {
  ^bb0(%a: i32, %b: i1, %c: index):
    %low, %high = arith.mulsi_extended %a, %a : i32
    %sum, %carry = arith.addui_extended %low, %a : i32, i1
    %v = arith.xori %sum, %high : i32
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %at = affine.apply affine_map<(i, j) -> ((j - 9) floordiv 3 + i * 2 + 3)>(%i, %j)
    %least = affine.min affine_map<(j) -> (j, 7)>(%j)
    %found = tensor.extract %t[%at] : tensor<50xindex>
    %place = arith.addi %found, %least : index
    linalg.yield %v, %carry, %place : i32, i1, index
  } -> (tensor<5x37xi32>, tensor<5x37xi1>, tensor<5x37xindex>)
  return %r#0, %r#1, %r#2 : tensor<5x37xi32>, tensor<5x37xi1>, tensor<5x37xindex>
}
// -----
// a_body_computes_in_odd_widths_and_casts_a_true_bit
func.func @main(%x: tensor<37xi64>) -> tensor<37xi64> {
  %true = arith.constant true
  %r = linalg.generic {indexing_maps = [#i], iterator_types = ["parallel"]} outs(%x : tensor<37xi64>) {
  ^bb0(%a: i64):
    %i = linalg.index 0 : index
    %three = arith.index_cast %i : index to i3
    %twelve = arith.index_cast %i : index to i12
    %minus_one = arith.index_cast %true : i1 to index
    %small = arith.extsi %three : i3 to i64
    %middle = arith.extui %twelve : i12 to i64
    %back = arith.index_cast %minus_one : index to i64
    %s = arith.addi %small, %middle : i64
    %t = arith.muli %s, %back : i64
    %u = arith.addi %t, %a : i64
    linalg.yield %u : i64
  } -> tensor<37xi64>
  return %r : tensor<37xi64>
}
// -----
// a_body_loads_from_the_memref_that_it_writes
func.func @main(%m: memref<40xf32>) {
  %c0 = arith.constant 0 : index
  linalg.generic {indexing_maps = [#i], iterator_types = ["parallel"]} outs(%m : memref<40xf32>) {
  ^bb0(%a: f32):
    %first = memref.load %m[%c0] : memref<40xf32>
    %s = arith.addf %a, %first : f32
    linalg.yield %s : f32
  }
  return
}
// -----
// a_body_holds_vectors_and_a_captured_vector
func.func @main(%x: tensor<3x9xf32>, %v: vector<2x4xf32>, %y: tensor<3xf32>) -> tensor<3xf32> {
  %r = linalg.generic {indexing_maps = [#ij, #row], iterator_types = ["parallel", "reduction"]} ins(%x : tensor<3x9xf32>) outs(%y : tensor<3xf32>) {
  ^bb0(%a: f32, %o: f32):
    %all = vector.broadcast %a : f32 to vector<2x4xf32>
    %p = arith.mulf %all, %v : vector<2x4xf32>
    %one = vector.extract %p[1, 2] : f32 from vector<2x4xf32>
    %s = arith.addf %o, %one : f32
    linalg.yield %s : f32
  } -> tensor<3xf32>
  return %r : tensor<3xf32>
}
// -----
// a_body_picks_from_a_captured_vector
func.func @main(%x: tensor<40xf32>, %v: vector<4xf32>) -> tensor<40xf32> {
  %c4 = arith.constant 4 : index
  %r = linalg.generic {indexing_maps = [#i], iterator_types = ["parallel"]} outs(%x : tensor<40xf32>) {
  ^bb0(%a: f32):
    %i = linalg.index 0 : index
    %at = arith.remui %i, %c4 : index
    %one = vector.extract %v[%at] : f32 from vector<4xf32>
    %s = arith.addf %a, %one : f32
    linalg.yield %s : f32
  } -> tensor<40xf32>
  return %r : tensor<40xf32>
}
// -----
// a_body_holds_another_linalg_op
// REFUSED: not supported on tensors inside a Linalg op
func.func @main(%x: tensor<6xf32>, %y: tensor<9xf32>) -> tensor<6xf32> {
  %r = linalg.generic {indexing_maps = [#i], iterator_types = ["parallel"]} outs(%x : tensor<6xf32>) {
  ^bb0(%a: f32):
    %start = tensor.from_elements %a : tensor<f32>
    %sum = linalg.reduce { arith.addf } ins(%y : tensor<9xf32>) outs(%start : tensor<f32>) dimensions = [0]
    %s = tensor.extract %sum[] : tensor<f32>
    linalg.yield %s : f32
  } -> tensor<6xf32>
  return %r : tensor<6xf32>
}
// -----
// complex_numbers_are_scalar_operands_and_accumulators
func.func @main(%x: tensor<7x20xcomplex<f32>>, %s: complex<f32>, %y: tensor<7xcomplex<f32>>) -> tensor<7xcomplex<f32>> {
  %f = linalg.fill ins(%s : complex<f32>) outs(%y : tensor<7xcomplex<f32>>) -> tensor<7xcomplex<f32>>
  %r = linalg.generic {indexing_maps = [#ij, affine_map<(i, j) -> ()>, #row], iterator_types = ["parallel", "reduction"]} ins(%x, %s : tensor<7x20xcomplex<f32>>, complex<f32>) outs(%f : tensor<7xcomplex<f32>>) {
  ^bb0(%a: complex<f32>, %b: complex<f32>, %o: complex<f32>):
    %p = complex.mul %a, %b : complex<f32>
    %t = complex.add %o, %p : complex<f32>
    linalg.yield %t : complex<f32>
  } -> tensor<7xcomplex<f32>>
  return %r : tensor<7xcomplex<f32>>
}
// -----
// a_constant_global_is_stored_to
// REFUSED: writes to a global that is constant
memref.global "private" constant @table : memref<2xf32> = dense<[1.0, 2.0]>
func.func @main(%x: f32, %i: index) -> f32 {
  %m = memref.get_global @table : memref<2xf32>
  %old = memref.load %m[%i] : memref<2xf32>
  memref.store %x, %m[%i] : memref<2xf32>
  return %old : f32
}
// -----
// a_chosen_memref_is_read_and_written
func.func @main(%a: memref<40xf32>, %b: memref<40xf32>, %which: i1) -> (memref<40xf32>, memref<40xf32>) {
  %m = arith.select %which, %a, %b : memref<40xf32>
  linalg.generic {indexing_maps = [affine_map<(i) -> (39 - i)>, #i], iterator_types = ["parallel"]} ins(%m : memref<40xf32>) outs(%a : memref<40xf32>) {
  ^bb0(%v: f32, %o: f32):
    %s = arith.addf %v, %o : f32
    linalg.yield %s : f32
  }
  return %m, %m : memref<40xf32>, memref<40xf32>
}
// -----
// a_reduction_yields_what_is_outside_it
func.func @main(%x: tensor<7x20xf32>, %s: f32, %y: tensor<7xf32>) -> (tensor<7xf32>, tensor<7xf32>, tensor<7xf32>) {
  %r:3 = linalg.generic {indexing_maps = [#ij, #row, #row, #row], iterator_types = ["parallel", "reduction"]} ins(%x : tensor<7x20xf32>) outs(%y, %y, %y : tensor<7xf32>, tensor<7xf32>, tensor<7xf32>) {
  ^bb0(%a: f32, %o: f32, %p: f32, %q: f32):
    %t = arith.addf %q, %s : f32
    linalg.yield %s, %p, %t : f32, f32, f32
  } -> (tensor<7xf32>, tensor<7xf32>, tensor<7xf32>)
  return %r#0, %r#1, %r#2 : tensor<7xf32>, tensor<7xf32>, tensor<7xf32>
}
// -----
// one_result_is_reduced_and_the_other_is_not
func.func @main(%x: tensor<7x20xf32>, %y: tensor<7xf32>) -> (tensor<7x20xf32>, tensor<7xf32>) {
  %e = math.exp %x : tensor<7x20xf32>
  %r:2 = linalg.generic {indexing_maps = [#ij, #ij, #row], iterator_types = ["parallel", "reduction"]} ins(%e : tensor<7x20xf32>) outs(%e, %y : tensor<7x20xf32>, tensor<7xf32>) {
  ^bb0(%a: f32, %o: f32, %sum: f32):
    %t = arith.addf %sum, %a : f32
    linalg.yield %t, %t : f32, f32
  } -> (tensor<7x20xf32>, tensor<7xf32>)
  return %r#0, %r#1 : tensor<7x20xf32>, tensor<7xf32>
}
// -----
// a_result_is_written_backward_over_its_input
func.func @main(%x: tensor<40xf32>) -> tensor<40xf32> {
  %e = math.exp %x : tensor<40xf32>
  %r = linalg.generic {indexing_maps = [#i, affine_map<(i) -> (39 - i)>], iterator_types = ["parallel"]} ins(%e : tensor<40xf32>) outs(%e : tensor<40xf32>) {
  ^bb0(%a: f32, %o: f32):
    linalg.yield %a : f32
  } -> tensor<40xf32>
  return %r : tensor<40xf32>
}
// -----
// an_input_is_read_where_the_result_is_written_twice
func.func @main(%x: tensor<9xf32>, %w: tensor<4x6xf32>) -> tensor<9xf32> {
  %e = math.exp %x : tensor<9xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i + j)>, #ij, affine_map<(i, j) -> (i + j)>], iterator_types = ["reduction", "reduction"]} ins(%e, %w : tensor<9xf32>, tensor<4x6xf32>) outs(%e : tensor<9xf32>) {
  ^bb0(%a: f32, %b: f32, %o: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %o, %p : f32
    linalg.yield %s : f32
  } -> tensor<9xf32>
  return %r : tensor<9xf32>
}
// -----
// an_input_is_read_where_a_remainder_writes
func.func @main(%x: tensor<4xf32>, %w: tensor<8xf32>) -> tensor<4xf32> {
  %e = math.exp %x : tensor<4xf32>
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i mod 4)>, #i, affine_map<(i) -> (i mod 4)>], iterator_types = ["reduction"]} ins(%e, %w : tensor<4xf32>, tensor<8xf32>) outs(%e : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32, %o: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %o, %p : f32
    linalg.yield %s : f32
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}
// -----
// an_access_that_starts_before_its_buffer_with_those_lanes_off
// VALUES: integers=-6:11
func.func @main(%m: memref<8xf32>, %n: memref<3x8xf32>, %t: tensor<3x8xf32>, %p: vector<4xf32>, %i: index, %j: index)
    -> (vector<4xf32>, vector<4xf32>, vector<2x4xf32>, vector<4xf32>, tensor<3x8xf32>) {
  %before = arith.constant -1 : index
  %pad = arith.constant 7.0 : f32
  %on = arith.constant dense<[false, true, true, true]> : vector<4xi1>
  %steps = arith.constant dense<[0, 1, 8, 3]> : vector<4xi32>
  %a = vector.maskedload %m[%before], %on, %p : memref<8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  %b = vector.gather %m[%before][%steps], %on, %p : memref<8xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  %c = vector.transfer_read %t[%before, %j], %pad : tensor<3x8xf32>, vector<2x4xf32>
  %d = vector.transfer_read %m[%i], %pad : memref<8xf32>, vector<4xf32>
  %e = vector.transfer_write %c, %t[%before, %i] : vector<2x4xf32>, tensor<3x8xf32>
  vector.transfer_write %c, %n[%before, %before] : vector<2x4xf32>, memref<3x8xf32>
  vector.maskedstore %m[%before], %on, %p : memref<8xf32>, vector<4xi1>, vector<4xf32>
  return %a, %b, %c, %d, %e : vector<4xf32>, vector<4xf32>, vector<2x4xf32>, vector<4xf32>, tensor<3x8xf32>
}
// -----
// a_slice_that_runs_backwards_is_overwritten_by_one_made_earlier
func.func @main(%x: tensor<4xf32>, %y: tensor<2xf32>) -> tensor<4xf32> {
  %e = tensor.empty() : tensor<4xf32>
  %b = math.tanh %y : tensor<2xf32>
  %a = math.exp %x : tensor<4xf32>
  %s = tensor.insert_slice %a into %e[3] [4] [-1] : tensor<4xf32> into tensor<4xf32>
  %t = tensor.insert_slice %b into %s[1] [2] [1] : tensor<2xf32> into tensor<4xf32>
  return %t : tensor<4xf32>
}
// -----
// slices_of_constants_that_run_backwards_or_stand_still
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %d = arith.constant dense<[7.0, 8.0]> : tensor<2xf32>
  %s = tensor.insert_slice %d into %c[2] [2] [-2] : tensor<2xf32> into tensor<4xf32>
  %u = tensor.extract_slice %c[1] [2] [0] : tensor<4xf32> to tensor<2xf32>
  %t = tensor.insert_slice %u into %c[2] [2] [1] : tensor<2xf32> into tensor<4xf32>
  %p = arith.mulf %s, %x : tensor<4xf32>
  %r = arith.addf %p, %t : tensor<4xf32>
  return %r : tensor<4xf32>
}
// -----
// a_hash_of_the_loop_index_wraps_around
func.func @main(%x: tensor<40xi8>) -> tensor<40xi8> {
  %c = arith.constant 4000000001 : index
  %r = linalg.generic {indexing_maps = [#i], iterator_types = ["parallel"]} outs(%x : tensor<40xi8>) {
  ^bb0(%o: i8):
    %n = linalg.index 0 : index
    %a = arith.muli %n, %c : index
    %b = arith.muli %a, %c : index
    %k = arith.index_cast %b : index to i8
    %v = arith.addi %k, %o : i8
    linalg.yield %v : i8
  } -> tensor<40xi8>
  return %r : tensor<40xi8>
}
// -----
// the_masked_channels_of_a_convolution_whose_factors_do_not_keep_zero
func.func @main(%a: tensor<6x3xf32>, %b: tensor<2x3x4xf32>, %c: tensor<5x4xf32>) -> tensor<5x4xf32> {
  %r = linalg.generic {
    indexing_maps = [affine_map<(w, f, k, c) -> (w + k, c)>, affine_map<(w, f, k, c) -> (k, c, f)>, affine_map<(w, f, k, c) -> (w, f)>],
    iterator_types = ["parallel", "parallel", "reduction", "reduction"]
  } ins(%a, %b : tensor<6x3xf32>, tensor<2x3x4xf32>) outs(%c : tensor<5x4xf32>) {
  ^bb0(%x: f32, %y: f32, %o: f32):
    %e = math.exp %x : f32
    %size = math.absf %y : f32
    %f = math.log %size : f32
    %p = arith.mulf %e, %f : f32
    %s = arith.addf %o, %p : f32
    linalg.yield %s : f32
  } -> tensor<5x4xf32>
  return %r : tensor<5x4xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match ops{["linalg.generic"]} in %root : (!transform.any_op) -> !transform.any_op
    transform.structured.vectorize %op vector_sizes [8, 4, 2, 4] : !transform.any_op
    transform.yield
  }
}
// -----
// a_collapsed_view_whose_last_size_turns_out_to_be_one
// VALUES: integers=1:2
func.func @main(%x: memref<4x4xf32>, %n: index) -> f32 {
  %c2 = arith.constant 2 : index
  %a = memref.subview %x[0, 1] [4, %n] [1, 1] : memref<4x4xf32> to memref<4x?xf32, strided<[4, 1], offset: 1>>
  %b = memref.collapse_shape %a [[0, 1]] : memref<4x?xf32, strided<[4, 1], offset: 1>> into memref<?xf32, strided<[?], offset: 1>>
  %v = memref.load %b[%c2] : memref<?xf32, strided<[?], offset: 1>>
  return %v : f32
}
// -----
// a_loop_that_swaps_two_buffers_has_scratch_of_its_own
// VALUES: integers=1:4
func.func @main(%x: memref<4xf32>, %y: memref<4xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %y) -> (memref<4xf32>, memref<4xf32>) {
    %t = memref.alloca() : memref<4xf32>
    linalg.mul ins(%a, %a : memref<4xf32>, memref<4xf32>) outs(%t : memref<4xf32>)
    linalg.add ins(%t, %a : memref<4xf32>, memref<4xf32>) outs(%b : memref<4xf32>)
    scf.yield %b, %a : memref<4xf32>, memref<4xf32>
  }
  return
}
// -----
// products_of_128_bits_are_divided_and_made_floats
func.func @main(%x: tensor<20xi64>, %y: tensor<20xi64>) -> (tensor<20xi64>, tensor<20xf32>) {
  %a = arith.extui %x : tensor<20xi64> to tensor<20xi128>
  %b = arith.extui %y : tensor<20xi64> to tensor<20xi128>
  %p = arith.muli %a, %a : tensor<20xi128>
  %q = arith.remui %p, %b : tensor<20xi128>
  %r = arith.trunci %q : tensor<20xi128> to tensor<20xi64>
  %f = arith.sitofp %p : tensor<20xi128> to tensor<20xf32>
  return %r, %f : tensor<20xi64>, tensor<20xf32>
}
// -----
// a_slice_of_dynamic_size_is_cast_and_then_reshaped
// VALUES: integers=4:5
func.func @main(%x: tensor<8xf32>, %n: index) -> tensor<2x2xf32> {
  %s = tensor.extract_slice %x[1] [%n] [1] : tensor<8xf32> to tensor<?xf32>
  %c = tensor.cast %s : tensor<?xf32> to tensor<4xf32>
  %r = tensor.expand_shape %c [[0, 1]] output_shape [2, 2] : tensor<4xf32> into tensor<2x2xf32>
  return %r : tensor<2x2xf32>
}
// -----
// an_update_of_a_slice_that_repeats_one_element
func.func @main(%x: tensor<4xf32>, %v: f32) -> tensor<4xf32> {
  %c1 = arith.constant 1 : index
  %e = math.exp %x : tensor<4xf32>
  %u = tensor.extract_slice %e[2] [4] [0] : tensor<4xf32> to tensor<4xf32>
  %r = tensor.insert %v into %u[%c1] : tensor<4xf32>
  return %r : tensor<4xf32>
}
// -----
// masked_vectors_on_arguments_of_dynamic_size
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %r = linalg.exp ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.any_op
    transform.structured.vectorize %op vector_sizes [8] : !transform.any_op
    transform.yield
  }
}
// -----
// a_reduction_that_reads_its_output_as_an_input_is_not_vectorised
// REFUSED: an input is also an output
func.func @main(%x: memref<4x4xf32>, %y: memref<4xf32>) {
  linalg.generic {indexing_maps = [#ij, #row, #row], iterator_types = ["parallel", "reduction"]} ins(%x, %y : memref<4x4xf32>, memref<4xf32>) outs(%y : memref<4xf32>) {
  ^bb0(%a: f32, %b: f32, %o: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %o, %p : f32
    linalg.yield %s : f32
  }
  return
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.any_op
    transform.structured.vectorize %op : !transform.any_op
    transform.yield
  }
}
