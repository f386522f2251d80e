// The standard library's inner members are spelt as a program would write them.
//@ build: g++ -O0 -g
//@ build: clang++ -O2 -g -std=c++17
//@ log: points[2].y (int) was never written
//@ log: owned->y (int) was never written
//@ log: shared->y (int) was never written
//@ log: counts[1] (int) was never written
#include <array>
#include <memory>
#include <vector>
#include "../use.h"

struct Point { int x = 1, y; Point() {} };

int main() {
    std::vector<Point> points(4);
    auto owned = std::make_unique<Point>();
    auto shared = std::make_shared<Point>();
    std::array<int, 4> counts;
    ESCAPE(&points); ESCAPE(&owned); ESCAPE(&shared); ESCAPE(&counts);
    BRANCH(points[2].y); //~ UninitCondition
    BRANCH(owned->y);    //~ UninitCondition
    BRANCH(shared->y);   //~ UninitCondition
    BRANCH(counts[1]);   //~ UninitCondition
}
