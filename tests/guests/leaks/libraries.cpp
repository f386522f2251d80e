// What the C and C++ libraries keep for themselves is freed at exit.
//@ options: --leak-check=full --show-leak-kinds=all
//@ log: All heap blocks were freed -- no leaks are possible
#include <clocale>
#include <iostream>
#include <thread>

int main() {
    setlocale(LC_ALL, "C.UTF-8");
    std::thread([] { std::cout << "from a thread" << std::endl; }).join();
}
