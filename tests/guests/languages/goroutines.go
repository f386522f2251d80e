// Go's runtime moves stacks, scans them, preempts by signal and finds nil pointers by their faults.
//@ build: go build
//@ build: go build --ldflags=-s
package main

import (
	"runtime"
	"syscall"
)

func descend(depth int) int {
	var padding [20]*int
	padding[depth%20] = &depth
	if depth == 0 {
		runtime.GC()
		return 0
	}
	return descend(depth-1) + *padding[depth%20]
}

func survives(pointer *int) (recovered bool) {
	defer func() { recovered = recover() != nil }()
	return *pointer == 0
}

func main() {
	sums := make(chan int)
	go func() {
		for {
		}
	}()
	for worker := 0; worker < 2; worker++ {
		go func() { sums <- descend(200) }()
	}
	if <-sums == <-sums && survives(nil) {
		syscall.Write(1, []byte("done\n"))
	}
}
