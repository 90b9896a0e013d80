// Adds the scene "callback" to gopher.go: C calls back into Go, which moves the goroutine's stack.
// Another goroutine then takes over the old stack, and waits there while C goes on.
package main

/*
#cgo CFLAGS: -O2

void visit(void);

static __attribute__((noipa, used)) void c_finish(void) {
	for (int round = 0; round < 8000000; round++)
		__asm__ volatile("");
}

static __attribute__((noipa, used)) void c_traverse(void) {
	visit();
	c_finish();
	__asm__ volatile("");
}
*/
import "C"

import "runtime"

//go:noinline
func enlarge(index uint32) byte {
	var large [32 << 10]byte
	large[index%1024] = 1
	return large[state%1024]
}

//go:noinline
func squat(depth int, arrived chan bool) {
	if depth == 0 {
		arrived <- true
		// It never ends, so the next one needs a new stack too.
		select {}
	}
	squat(depth-1, arrived)
}

//export visit
func visit() {
	state += uint32(enlarge(state))
	arrived := make(chan bool)
	for range [4]bool{} {
		go squat(12, arrived)
		<-arrived
	}
}

//go:noinline
func traverse(done chan bool) {
	C.c_traverse()
	done <- true
}

func init() {
	// A stack that is freed is reused first by the same processor.
	runtime.GOMAXPROCS(1)
	scenes["callback"] = func() {
		done := make(chan bool)
		go traverse(done)
		<-done
	}
}
