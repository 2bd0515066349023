// RUN: stepwell opt %s --passes=lower-affine | filecheck %s

// CHECK-LABEL: func.func @matmul
// CHECK-COUNT-3: scf.for
// CHECK-COUNT-2: memref.load
// CHECK: scf.yield
// CHECK: memref.store
func.func @matmul(%a: memref<3x5xi32>, %b: memref<5x4xi32>, %c: memref<3x4xi32>) {
  %zero = arith.constant 0 : i32
  affine.for %i = 0 to 3 {
    affine.for %j = 0 to 4 {
      %sum = affine.for %k = 0 to 5 iter_args(%total = %zero) -> (i32) {
        %x = affine.load %a[%i, %k] : memref<3x5xi32>
        %y = affine.load %b[%k, %j] : memref<5x4xi32>
        %product = arith.muli %x, %y : i32
        %next = arith.addi %total, %product : i32
        affine.yield %next : i32
      }
      affine.store %sum, %c[%i, %j] : memref<3x4xi32>
    }
  }
  return
}

// CHECK-LABEL: func.func @tiled
// CHECK: scf.for
// CHECK: affine.max
// CHECK: affine.min
// CHECK: scf.for
func.func @tiled(%from: memref<11xi32>, %to: memref<6x2xi32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %from, %c0 : memref<11xi32>
  affine.for %start = -2 to %n step 4 {
    affine.for %i = max affine_map<(d0) -> (d0, 1)>(%start) to min affine_map<(d0)[s0] -> (d0 + 4, s0)>(%start)[%n] {
      %x = affine.load %from[symbol(%n) - %i - 1] : memref<11xi32>
      affine.store %x, %to[%i floordiv 2, (%i - 3) mod 2] : memref<6x2xi32>
    }
  }
  return
}

// CHECK-LABEL: func.func @branches
// CHECK: arith.cmpi sge
// CHECK: arith.cmpi sge
// CHECK: scf.if {{.*}} -> (i32)
// CHECK: else
// CHECK: arith.cmpi eq
// CHECK: scf.if
// CHECK-NOT: else
func.func @branches(%m: memref<8xi32>, %last: memref<i32>, %edge: i32) {
  affine.for %i = 0 to 8 {
    %x = affine.if affine_set<(d0) : (d0 >= 2, d0 <= 6)>(%i) -> i32 {
      %y = affine.load %m[%i + 1] : memref<8xi32>
      affine.yield %y : i32
    } else {
      affine.yield %edge : i32
    }
    affine.store %x, %m[%i] : memref<8xi32>
    affine.if affine_set<(d0) : (d0 mod 4 == 1)>(%i) {
      affine.store %x, %last[] : memref<i32>
    }
  }
  return
}

// CHECK-LABEL: func.func @no_iterations
// CHECK: scf.for
func.func @no_iterations(%x: i32) -> i32 {
  %r = affine.for %i = 3 to 3 iter_args(%y = %x) -> (i32) {
    %z = arith.muli %y, %y : i32
    affine.yield %z : i32
  }
  return %r : i32
}
