func.func @matmul(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : tensor<?x?xf32>
  %n = tensor.dim %b, %c1 : tensor<?x?xf32>
  %empty = tensor.empty(%m, %n) : tensor<?x?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x?xf32>) -> tensor<?x?xf32>
  %product = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
  %twice = arith.addf %product, %product : tensor<?x?xf32>
  return %twice : tensor<?x?xf32>
}

func.func @reshapes(%x: tensor<?x?xf32>) -> tensor<?x2xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %one = arith.constant 1.0 : f32
  %flat = tensor.collapse_shape %x [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
  %size = tensor.dim %flat, %c0 : tensor<?xf32>
  %half = arith.divui %size, %c2 : index
  %pairs = tensor.expand_shape %flat [[0, 1]] output_shape [%half, 2] : tensor<?xf32> into tensor<?x2xf32>
  %fewer = affine.apply affine_map<()[s] -> (s - 2)>()[%half]
  %part = tensor.extract_slice %pairs[%c1, 0] [%fewer, 2] [1, 1] : tensor<?x2xf32> to tensor<?x2xf32>
  %padded = tensor.pad %part low[%c1, 0] high[%half, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %one : f32
  } : tensor<?x2xf32> to tensor<?x2xf32>
  %both = tensor.concat dim(0) %padded, %pairs : (tensor<?x2xf32>, tensor<?x2xf32>) -> tensor<?x2xf32>
  %result = tensor.insert_slice %part into %both[0, 0] [%fewer, 2] [1, 1] : tensor<?x2xf32> into tensor<?x2xf32>
  return %result : tensor<?x2xf32>
}

func.func @loops(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %size = tensor.dim %x, %c0 : tensor<?xf32>
  %sums = scf.for %i = %c1 to %size step %c1 iter_args(%t = %x) -> tensor<?xf32> {
    %before = arith.subi %i, %c1 : index
    %a = tensor.extract %t[%before] : tensor<?xf32>
    %b = tensor.extract %t[%i] : tensor<?xf32>
    %sum = arith.addf %a, %b : f32
    %is_early = arith.cmpi ult, %i, %c2 : index
    %next = scf.if %is_early -> tensor<?xf32> {
      scf.yield %t : tensor<?xf32>
    } else {
      %inserted = tensor.insert %sum into %t[%i] : tensor<?xf32>
      scf.yield %inserted : tensor<?xf32>
    }
    scf.yield %next : tensor<?xf32>
  }
  %doubled:2 = scf.while (%i = %c0, %t = %sums) : (index, tensor<?xf32>) -> (tensor<?xf32>, index) {
    %more = arith.cmpi ult, %i, %c2 : index
    scf.condition(%more) %t, %i : tensor<?xf32>, index
  } do {
  ^bb0(%t: tensor<?xf32>, %i: index):
    %twice = arith.addf %t, %t : tensor<?xf32>
    %next = arith.addi %i, %c1 : index
    scf.yield %next, %twice : index, tensor<?xf32>
  }
  %half = arith.divui %size, %c2 : index
  %copied = scf.forall (%i) in (2) shared_outs(%out = %x) -> tensor<?xf32> {
    %start = arith.muli %i, %half : index
    %tile = tensor.extract_slice %doubled#0[%start] [%half] [1] : tensor<?xf32> to tensor<?xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %tile into %out[%start] [%half] [1] : tensor<?xf32> into tensor<?xf32>
    }
  }
  return %copied : tensor<?xf32>
}

func.func @buffers(%x: memref<?x?xf32>, %y: memref<?x2xf32>) {
  %c0 = arith.constant 0 : index
  %rows = memref.dim %x, %c0 : memref<?x?xf32>
  %scratch = memref.alloc(%rows) : memref<?x2xf32>
  %columns = memref.subview %x[0, 1] [%rows, 2] [1, 1] : memref<?x?xf32> to memref<?x2xf32, strided<[?, 1], offset: 1>>
  memref.copy %columns, %scratch : memref<?x2xf32, strided<[?, 1], offset: 1>> to memref<?x2xf32>
  linalg.add ins(%scratch, %columns : memref<?x2xf32>, memref<?x2xf32, strided<[?, 1], offset: 1>>) outs(%y : memref<?x2xf32>)
  memref.dealloc %scratch : memref<?x2xf32>
  return
}

func.func @grows(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %result = scf.for %i = %c0 to %c2 step %c1 iter_args(%t = %x) -> tensor<?x?xf32> {
    %both = tensor.concat dim(0) %t, %t : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
    scf.yield %both : tensor<?x?xf32>
  }
  return %result : tensor<?x?xf32>
}
