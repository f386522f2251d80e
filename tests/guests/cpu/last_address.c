// A call to the last address is an ordinary wild jump.
//@ status: signal 11
//@ log: Address 0xffffffffffffffff
int main(void) {
    void (*volatile function)(void) = (void (*)(void))-1;
    function(); //~ InvalidJump
}
