// RUN: not stepwell opt %s --passes=inline 2>&1 | filecheck %s

func.func @even(%x: i32) -> i32 {
  %0 = call @odd(%x) : (i32) -> i32
  return %0 : i32
}

func.func private @odd(%x: i32) -> i32 {
  // CHECK: inline-recursion.mlir:10:8: 'func.call' makes @even recursive
  %0 = call @even(%x) : (i32) -> i32
  return %0 : i32
}
