// Calls one function a known number of times, on stacks that must grow.
package main

import (
	"fmt"
	"sync"
)

//go:noinline
func descend(depth int) int {
	var frame [64]int
	frame[depth%64] = depth
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + frame[depth%64]
}

func main() {
	var group sync.WaitGroup
	sums := make([]int, 10)
	for index := range sums {
		group.Add(1)
		go func(sum *int) {
			defer group.Done()
			*sum = descend(99)
		}(&sums[index])
	}
	group.Wait()
	fmt.Println("sum", sums[9])
}
