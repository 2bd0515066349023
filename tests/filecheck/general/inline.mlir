// RUN: stepwell opt %s --passes=inline | filecheck %s

// CHECK-NOT: @square
// CHECK-NOT: @magnitude
func.func private @square(%x: i32) -> i32 {
  %0 = arith.muli %x, %x : i32
  return %0 : i32
}

func.func private @magnitude(%x: i32) -> i32 {
  %c0 = arith.constant 0 : i32
  %negative = arith.cmpi slt, %x, %c0 : i32
  cf.cond_br %negative, ^flip, ^keep
^flip:
  %0 = arith.subi %c0, %x : i32
  return %0 : i32
^keep:
  %1 = call @square(%x) : (i32) -> i32
  return %1 : i32
}

// CHECK: func.func private @kernel
func.func private @kernel(%x: i32) attributes {stepwell.kernel = "loops"} {
  return
}

// CHECK-LABEL: @main
// CHECK-NEXT: arith.muli
// CHECK-NEXT: scf.execute_region -> i32
// CHECK: arith.muli
// CHECK: call @kernel
func.func @main(%x: i32) -> i32 {
  %0 = call @square(%x) : (i32) -> i32
  %1 = call @magnitude(%0) : (i32) -> i32
  call @kernel(%1) : (i32) -> ()
  return %1 : i32
}
