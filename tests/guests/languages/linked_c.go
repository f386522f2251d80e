// The frames of C code in a Go program are checked, with or without symbols.
//@ build: go build --ldflags=-s
//@ build: go build --ldflags=-s -buildmode=pie
//@ elsewhere: UninitCondition
package main

/*
static volatile int seen;

static void branch_on_unset(void) {
	volatile int unset[64];
	__asm__ volatile("" : : "r"(unset) : "memory");
	if (unset[7] == 77) seen++;
}
*/
import "C"

func main() {
	C.branch_on_unset()
}
