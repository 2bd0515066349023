// RUN: stepwell opt %s --passes=reassociate-quantized-matmul --split-input-file | filecheck %s
// RUN: stepwell opt %s --passes=reassociate-quantized-matmul --split-input-file --remarks 2>&1 | filecheck %s --check-prefix=REMARK
// VALUES: tolerance=2e-4

#ngk = affine_map<(n, g, k) -> (n, g, k)>
#ng = affine_map<(n, g, k) -> (n, g)>
#gk = affine_map<(n, g, k) -> (g, k)>
#n = affine_map<(n, g, k) -> (n)>

// Each group's largest magnitude, its integers, its step, the integer product, the group's sum, and the rescaling.
// CHECK-LABEL: @groups
// CHECK: math.absf
// CHECK-NEXT: arith.maximumf
// CHECK: math.roundeven
// CHECK: arith.trunci %{{.*}} : i32 to i16
// CHECK: arith.divf
// CHECK: ins(%arg0, %{{.*}} : tensor<12x4x16xi4>, tensor<4x16xi16>) outs(%{{.*}} : tensor<12x4xi32>)
// CHECK: arith.muli
// CHECK-NEXT: arith.addi
// CHECK: arith.sitofp %{{.*}} : i16 to f32
// CHECK: arith.sitofp %{{.*}} : i32 to f32
// CHECK: arith.subf
// CHECK-NOT: tensor<12x4x16xf32>
func.func @groups(%q: tensor<12x4x16xi4>, %scale: tensor<12x4xf32>, %zero: tensor<12x4xf32>, %x: tensor<4x16xf32>) -> tensor<12xf32> {
  %e = tensor.empty() : tensor<12x4x16xf32>
  %w = linalg.generic {indexing_maps = [#ngk, #ng, #ng, #ngk], iterator_types = ["parallel", "parallel", "parallel"]} ins(%q, %scale, %zero : tensor<12x4x16xi4>, tensor<12x4xf32>, tensor<12x4xf32>) outs(%e : tensor<12x4x16xf32>) {
  ^bb0(%code: i4, %s: f32, %z: f32, %out: f32):
    %wide = arith.extui %code : i4 to i32
    %float = arith.uitofp %wide : i32 to f32
    %centred = arith.subf %float, %z : f32
    %weight = arith.mulf %centred, %s : f32
    linalg.yield %weight : f32
  } -> tensor<12x4x16xf32>
  %start = arith.constant dense<0.0> : tensor<12xf32>
  %y = linalg.generic {indexing_maps = [#gk, #ngk, #n], iterator_types = ["parallel", "reduction", "reduction"]} ins(%x, %w : tensor<4x16xf32>, tensor<12x4x16xf32>) outs(%start : tensor<12xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %product, %sum : f32
    linalg.yield %next : f32
  } -> tensor<12xf32>
  return %y : tensor<12xf32>
}

// 512 * 255 * 32767 is beyond i32.
// CHECK-LABEL: @could_overflow
// CHECK-NOT: arith.muli
// REMARK: a sum of 512 products could overflow the i32 accumulator
func.func @could_overflow(%q: tensor<12x2x512xi8>, %scale: tensor<12x2xf32>, %zero: tensor<12x2xf32>, %x: tensor<2x512xf32>) -> tensor<12xf32> {
  %e = tensor.empty() : tensor<12x2x512xf32>
  %w = linalg.generic {indexing_maps = [#ngk, #ng, #ng, #ngk], iterator_types = ["parallel", "parallel", "parallel"]} ins(%q, %scale, %zero : tensor<12x2x512xi8>, tensor<12x2xf32>, tensor<12x2xf32>) outs(%e : tensor<12x2x512xf32>) {
  ^bb0(%code: i8, %s: f32, %z: f32, %out: f32):
    %wide = arith.extui %code : i8 to i32
    %float = arith.uitofp %wide : i32 to f32
    %centred = arith.subf %float, %z : f32
    %weight = arith.mulf %centred, %s : f32
    linalg.yield %weight : f32
  } -> tensor<12x2x512xf32>
  %start = arith.constant dense<0.0> : tensor<12xf32>
  %y = linalg.generic {indexing_maps = [#gk, #ngk, #n], iterator_types = ["parallel", "reduction", "reduction"]} ins(%x, %w : tensor<2x512xf32>, tensor<12x2x512xf32>) outs(%start : tensor<12xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %product, %sum : f32
    linalg.yield %next : f32
  } -> tensor<12xf32>
  return %y : tensor<12xf32>
}

// CHECK-LABEL: @wide_weights
// CHECK-NOT: arith.muli
// REMARK: the weights have more than 8 bits
func.func @wide_weights(%q: tensor<3x2x4xi16>, %scale: tensor<3x2xf32>, %zero: tensor<3x2xf32>, %x: tensor<2x4xf32>) -> tensor<3xf32> {
  %e = tensor.empty() : tensor<3x2x4xf32>
  %w = linalg.generic {indexing_maps = [#ngk, #ng, #ng, #ngk], iterator_types = ["parallel", "parallel", "parallel"]} ins(%q, %scale, %zero : tensor<3x2x4xi16>, tensor<3x2xf32>, tensor<3x2xf32>) outs(%e : tensor<3x2x4xf32>) {
  ^bb0(%code: i16, %s: f32, %z: f32, %out: f32):
    %wide = arith.extui %code : i16 to i32
    %float = arith.uitofp %wide : i32 to f32
    %centred = arith.subf %float, %z : f32
    %weight = arith.mulf %centred, %s : f32
    linalg.yield %weight : f32
  } -> tensor<3x2x4xf32>
  %start = arith.constant dense<0.0> : tensor<3xf32>
  %y = linalg.generic {indexing_maps = [#gk, #ngk, #n], iterator_types = ["parallel", "reduction", "reduction"]} ins(%x, %w : tensor<2x4xf32>, tensor<3x2x4xf32>) outs(%start : tensor<3xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %product, %sum : f32
    linalg.yield %next : f32
  } -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// CHECK-LABEL: @double_precision
// CHECK-NOT: arith.muli
// REMARK: the product is in f64
func.func @double_precision(%q: tensor<3x2x4xi4>, %scale: tensor<3x2xf64>, %zero: tensor<3x2xf64>, %x: tensor<2x4xf64>) -> tensor<3xf64> {
  %e = tensor.empty() : tensor<3x2x4xf64>
  %w = linalg.generic {indexing_maps = [#ngk, #ng, #ng, #ngk], iterator_types = ["parallel", "parallel", "parallel"]} ins(%q, %scale, %zero : tensor<3x2x4xi4>, tensor<3x2xf64>, tensor<3x2xf64>) outs(%e : tensor<3x2x4xf64>) {
  ^bb0(%code: i4, %s: f64, %z: f64, %out: f64):
    %wide = arith.extui %code : i4 to i32
    %float = arith.uitofp %wide : i32 to f64
    %centred = arith.subf %float, %z : f64
    %weight = arith.mulf %centred, %s : f64
    linalg.yield %weight : f64
  } -> tensor<3x2x4xf64>
  %start = arith.constant dense<0.0> : tensor<3xf64>
  %y = linalg.generic {indexing_maps = [#gk, #ngk, #n], iterator_types = ["parallel", "reduction", "reduction"]} ins(%x, %w : tensor<2x4xf64>, tensor<3x2x4xf64>) outs(%start : tensor<3xf64>) {
  ^bb0(%a: f64, %b: f64, %sum: f64):
    %product = arith.mulf %a, %b : f64
    %next = arith.addf %product, %sum : f64
    linalg.yield %next : f64
  } -> tensor<3xf64>
  return %y : tensor<3xf64>
}

// CHECK-LABEL: @a_scale_for_each_step
// CHECK-NOT: arith.muli
// REMARK: the scale or the zero point changes with every weight
func.func @a_scale_for_each_step(%q: tensor<4x4x4xi4>, %scale: tensor<4x4xf32>, %zero: tensor<4x4xf32>, %x: tensor<4x4xf32>) -> tensor<4xf32> {
  %e = tensor.empty() : tensor<4x4x4xf32>
  %w = linalg.generic {indexing_maps = [#ngk, #gk, #ng, #ngk], iterator_types = ["parallel", "parallel", "parallel"]} ins(%q, %scale, %zero : tensor<4x4x4xi4>, tensor<4x4xf32>, tensor<4x4xf32>) outs(%e : tensor<4x4x4xf32>) {
  ^bb0(%code: i4, %s: f32, %z: f32, %out: f32):
    %wide = arith.extui %code : i4 to i32
    %float = arith.uitofp %wide : i32 to f32
    %centred = arith.subf %float, %z : f32
    %weight = arith.mulf %centred, %s : f32
    linalg.yield %weight : f32
  } -> tensor<4x4x4xf32>
  %start = arith.constant dense<0.0> : tensor<4xf32>
  %y = linalg.generic {indexing_maps = [#gk, #ngk, #n], iterator_types = ["parallel", "reduction", "reduction"]} ins(%x, %w : tensor<4x4xf32>, tensor<4x4x4xf32>) outs(%start : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %product, %sum : f32
    linalg.yield %next : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @masked_sum
// CHECK-NOT: arith.muli
// REMARK: each activation is used once
func.func @masked_sum(%x: tensor<4x2x8xf32>, %mask: tensor<4x2x8xi1>, %start: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.generic {indexing_maps = [#ngk, #ngk, #n], iterator_types = ["parallel", "reduction", "reduction"]} ins(%x, %mask : tensor<4x2x8xf32>, tensor<4x2x8xi1>) outs(%start : tensor<4xf32>) {
  ^bb0(%a: f32, %bit: i1, %sum: f32):
    %weight = arith.uitofp %bit : i1 to f32
    %product = arith.mulf %a, %weight : f32
    %next = arith.addf %product, %sum : f32
    linalg.yield %next : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----
// The product in f16 that this is compared with rounds at every step.
// VALUES: tolerance=2e-2

#ngk = affine_map<(n, g, k) -> (n, g, k)>
#ng = affine_map<(n, g, k) -> (n, g)>
#gk = affine_map<(n, g, k) -> (g, k)>
#n = affine_map<(n, g, k) -> (n)>

// The integer sums are far beyond f16, so nothing is computed in it, and the result is rounded once.
// CHECK-LABEL: @half_precision
// CHECK-NOT: arith.{{(add|sub|mul|div)f .* : f16}}
// CHECK: arith.truncf %{{.*}} : f32 to f16
// CHECK-NOT: arith.
// CHECK: return
func.func @half_precision(%q: tensor<12x2x16xi4>, %scale: tensor<12x2xf16>, %zero: tensor<12x2xf16>, %x: tensor<2x16xf16>) -> tensor<12xf16> {
  %e = tensor.empty() : tensor<12x2x16xf16>
  %w = linalg.generic {indexing_maps = [#ngk, #ng, #ng, #ngk], iterator_types = ["parallel", "parallel", "parallel"]} ins(%q, %scale, %zero : tensor<12x2x16xi4>, tensor<12x2xf16>, tensor<12x2xf16>) outs(%e : tensor<12x2x16xf16>) {
  ^bb0(%code: i4, %s: f16, %z: f16, %out: f16):
    %wide = arith.extui %code : i4 to i32
    %float = arith.uitofp %wide : i32 to f16
    %centred = arith.subf %float, %z : f16
    %weight = arith.mulf %centred, %s : f16
    linalg.yield %weight : f16
  } -> tensor<12x2x16xf16>
  %start = arith.constant dense<0.0> : tensor<12xf16>
  %y = linalg.generic {indexing_maps = [#gk, #ngk, #n], iterator_types = ["parallel", "reduction", "reduction"]} ins(%x, %w : tensor<2x16xf16>, tensor<12x2x16xf16>) outs(%start : tensor<12xf16>) {
  ^bb0(%a: f16, %b: f16, %sum: f16):
    %product = arith.mulf %a, %b : f16
    %next = arith.addf %product, %sum : f16
    linalg.yield %next : f16
  } -> tensor<12xf16>
  return %y : tensor<12xf16>
}
