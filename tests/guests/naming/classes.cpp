// Members of base classes are named through `this` and through references.
//@ build: g++ -O0 -g
//@ build: clang++ -O0 -g
//@ build: g++ -O0 -g -flto
//@ log: this->depth (int) was never written
//@ log: box.label (char) was never written
//@ log: shapes::Box::check() const (classes.cpp:17)
#include "../use.h"

namespace shapes {
struct Named { static int made; char label; };
struct Solid { virtual ~Solid() {} int depth; };
struct Box : Named, Solid {
    int width = 1;
    Box() {}
    void check() const {
        BRANCH(depth > width); //~ UninitCondition
    }
};

void inspect(const Box &box) {
    BRANCH(box.label == 'x'); //~ UninitCondition
}
}

int main() {
    auto *made = new shapes::Box;
    made->check();
    inspect(*made);
    delete made;
}
