// gopher SCENE MS: uses CPU time in Go code, on the runtime's system stack or in its signal handler.
package main

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
)

var scenes = map[string]func(){"plain": outer, "systemstack": trace, "signals": signals}

var state uint32 = 1

//go:noinline
func inner() {
	for round := 0; round < 1000000; round++ {
		state = state*1664525 + 1013904223
		state ^= state >> 7
	}
}

//go:noinline
func outer() {
	inner()
	state++
}

//go:noinline
func trace() {
	var buffer [4096]byte
	for round := 0; round < 200; round++ {
		runtime.Stack(buffer[:], false)
	}
}

// The runtime handles SIGURG itself, so much of the time goes to its handler.
//
//go:noinline
func signals() {
	runtime.LockOSThread()
	process, thread := syscall.Getpid(), syscall.Gettid()
	for round := 0; round < 1000; round++ {
		if err := syscall.Tgkill(process, thread, syscall.SIGURG); err != nil {
			panic(err)
		}
	}
}

func cpuMilliseconds() int64 {
	var used syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &used); err != nil {
		panic(err)
	}
	return (used.Utime.Nano() + used.Stime.Nano()) / 1000000
}

func main() {
	budget, err := strconv.ParseInt(os.Args[2], 10, 64)
	if err != nil {
		panic(err)
	}
	for end := cpuMilliseconds() + budget; cpuMilliseconds() < end; {
		scenes[os.Args[1]]()
	}
}
