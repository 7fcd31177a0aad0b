; All the operating system and C library that a RISC-V executable gets. It makes Linux's system calls itself.

@heap = internal global [16777216 x i8] zeroinitializer, align 64
@heap_used = internal global i64 0

define i64 @system_call(i64 %number, i64 %first, ptr %second, i64 %third) {
  %result = call i64 asm sideeffect "ecall", "={x10},{x17},{x10},{x11},{x12},~{memory}"(i64 %number, i64 %first, ptr %second, i64 %third)
  ret i64 %result
}

define void @leave(i64 %status) noreturn {
  call i64 @system_call(i64 93, i64 %status, ptr null, i64 0)
  unreachable
}

; Repeats a read (63) or a write (64), since a pipe may take only a part at a time.
define void @transfer(i64 %number, i64 %file, ptr %data, i64 %size) {
start:
  br label %test
test:
  %done = phi i64 [ 0, %start ], [ %further, %more ]
  %left = sub i64 %size, %done
  %is_finished = icmp eq i64 %left, 0
  br i1 %is_finished, label %finished, label %more
more:
  %at = getelementptr i8, ptr %data, i64 %done
  %moved = call i64 @system_call(i64 %number, i64 %file, ptr %at, i64 %left)
  %further = add i64 %done, %moved
  %has_moved = icmp sgt i64 %moved, 0
  br i1 %has_moved, label %test, label %failed
failed:
  call void @leave(i64 1)
  unreachable
finished:
  ret void
}

; Nothing is ever freed. Each size is rounded up to a multiple of 64.
define ptr @malloc(i64 %size) "no-builtins" {
  %used = load i64, ptr @heap_used
  %padded = add i64 %size, 63
  %rounded = and i64 %padded, -64
  %after = add i64 %used, %rounded
  %fits = icmp ule i64 %after, 16777216
  br i1 %fits, label %give, label %full
give:
  store i64 %after, ptr @heap_used
  %block = getelementptr i8, ptr @heap, i64 %used
  ret ptr %block
full:
  call void @leave(i64 2)
  unreachable
}

define void @free(ptr %block) "no-builtins" {
  ret void
}

; exp(x) is 2^n exp(r), where r = x - n ln 2 is small enough for eight terms of the series.
define float @expf(float %argument) "no-builtins" {
  %wide = fpext float %argument to double
  %raised = call double @llvm.maximum.f64(double %wide, double -200.0)
  %x = call double @llvm.minimum.f64(double %raised, double 200.0)
  %halvings = fmul double %x, 1.4426950408889634
  %n = call i64 @llvm.lrint.i64.f64(double %halvings)
  %whole = sitofp i64 %n to double
  %r = call double @llvm.fma.f64(double %whole, double -0.6931471805599453, double %x)
  %p6 = call double @llvm.fma.f64(double %r, double 1.984126984126984e-4, double 1.388888888888889e-3)
  %p5 = call double @llvm.fma.f64(double %r, double %p6, double 8.333333333333333e-3)
  %p4 = call double @llvm.fma.f64(double %r, double %p5, double 4.166666666666666e-2)
  %p3 = call double @llvm.fma.f64(double %r, double %p4, double 1.666666666666667e-1)
  %p2 = call double @llvm.fma.f64(double %r, double %p3, double 0.5)
  %p1 = call double @llvm.fma.f64(double %r, double %p2, double 1.0)
  %p0 = call double @llvm.fma.f64(double %r, double %p1, double 1.0)
  %biased = add i64 %n, 1023
  %bits = shl i64 %biased, 52
  %power = bitcast i64 %bits to double
  %product = fmul double %p0, %power
  %result = fptrunc double %product to float
  ret float %result
}
