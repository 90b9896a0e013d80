// Adds the scene "cgo" to gopher.go.
package main

/*
#cgo CFLAGS: -O2 -Wall -Wno-unused-variable -Werror -fomit-frame-pointer

#ifdef __aarch64__
#define FRAME_POINTER "x29"
#else
#define FRAME_POINTER "rbp"
#endif

__attribute__((noipa)) void c_inner(void) {
	for (int round = 0; round < 2000000; round++)
		__asm__ volatile("" : : : FRAME_POINTER);
}

__attribute__((noipa)) void c_outer(void) {
	c_inner();
	__asm__ volatile("");
}
*/
import "C"

//go:noinline
func intoC() {
	C.c_outer()
	state++
}

func init() {
	scenes["cgo"] = intoC
}
