// Shortest routes between named towns: strings, trees, hash tables and much allocation.
#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <queue>
#include <string>
#include <unordered_map>
#include <vector>

struct Road {
    std::string to;
    unsigned length;
};
using Atlas = std::unordered_map<std::string, std::vector<std::shared_ptr<Road>>>;

static std::string town(unsigned number) { return "town on the river " + std::to_string(number % 5000); }

static unsigned farthest(const Atlas &atlas, const std::string &start) {
    using Visit = std::pair<unsigned, std::string>;
    std::priority_queue<Visit, std::vector<Visit>, std::greater<>> pending;
    std::map<std::string, unsigned> reached;
    unsigned longest = 0;
    for (pending.emplace(0, start); !pending.empty();) {
        auto [distance, here] = pending.top();
        pending.pop();
        if (!reached.emplace(here, distance).second)
            continue;
        longest = std::max(longest, distance);
        for (const auto &road : atlas.at(here))
            pending.emplace(distance + road->length, road->to);
    }
    return longest;
}

int main(int, char **argv) {
    unsigned seed = 1;
    auto next = [&] { return (seed = seed * 1664525 + 1013904223) >> 8; };
    for (int round = std::stoi(argv[1]); round > 0; round--) {
        Atlas atlas;
        for (unsigned road = 0; road < 20000; road++)
            atlas[town(road)].push_back(std::make_shared<Road>(Road{town(next()), next() % 90}));
        std::printf("%u\n", farthest(atlas, town(round)));
    }
}
