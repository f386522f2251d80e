// Concurrency bugs that native runs hardly ever show. The first argument picks one; a second one fixes it.
#include <atomic>
#include <cassert>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

static bool is_fixed;
static std::mutex guard;

static void compute(int rounds) { for (volatile int round = 0; round < rounds; round = round + 1) {} }

static std::unique_lock<std::mutex> lock_if(bool condition) {
    return condition ? std::unique_lock(guard) : std::unique_lock<std::mutex>();
}

template <class Act> static void race(Act act) {
    auto work = [&](int thread) { compute(thread ? 400000 : 100000), act(thread), compute(100000); };
    std::thread first(work, 0), second(work, 1);
    first.join(), second.join();
}

static void unguarded_push() {
    std::vector<int> results;
    results.reserve(4);
    race([&](int thread) { auto lock = lock_if(is_fixed); results.push_back(thread); });
    assert(results.size() == 2);
}

static void empty_then_pop() {
    std::deque<int> jobs{1};
    race([&](int) {
        auto whole = lock_if(is_fixed);
        if (lock_if(!is_fixed), jobs.empty()) return;
        auto part = lock_if(!is_fixed);
        assert(!jobs.empty());
        jobs.pop_front();
    });
}

static void destroyed_too_soon() {
    auto log = std::make_unique<std::string>("started");
    std::thread writer([text = log.get()] { text->append("!"); });
    if (is_fixed) writer.join(); else std::this_thread::sleep_for(std::chrono::milliseconds(50));
    log.reset();
    if (!is_fixed) writer.join();
}

static void notified_without_lock() {
    std::atomic<bool> is_done{false};
    std::condition_variable changed;
    race([&](int thread) {
        auto lock = lock_if(is_fixed || thread == 1);
        if (thread == 0) is_done = true, changed.notify_one();
        else changed.wait(lock, [&] { return is_done.load(); });
    });
}

static void flag_before_value() {
    std::atomic<bool> is_loaded{false};
    std::string name;
    race([&](int) {
        if (!is_loaded) {
            std::lock_guard lock(guard);
            if (!is_loaded) is_loaded = !is_fixed, name = "configured", is_loaded = true;
        }
        assert(!name.empty());
    });
}

int main(int count, char **words) {
    std::string name = words[1];
    is_fixed = count > 2;
    if (name == "unguarded_push") unguarded_push();
    if (name == "empty_then_pop") empty_then_pop();
    if (name == "destroyed_too_soon") destroyed_too_soon();
    if (name == "notified_without_lock") notified_without_lock();
    if (name == "flag_before_value") flag_before_value();
}
