//! The routes of C++: classes, references and the standard containers.

use super::c;
use super::program::Subject::{Character, Record, Scalar};
use super::program::{Language, Route, route};
use super::records::Syntax;

pub const LANGUAGE: Language = Language {
    syntax: Syntax::Cpp,
    file: "names.cpp",
    prelude: concat!(
        "#include <array>\n#include <cstdlib>\n#include <deque>\n#include <list>\n#include <map>\n#include <memory>\n",
        "#include <optional>\n#include <string>\n#include <tuple>\n#include <unordered_map>\n#include <variant>\n#include <vector>\n",
        include_str!("prelude.h")
    ),
    routes: &[CLASSES, CONTAINERS, c::HAZARDS, c::ROUTES],
    ..c::LANGUAGE
};

const CLASSES: &[Route] = &[
    route(Record, "state.", &["this->state.", "made->state."], "
        struct Widget@ { long id; $R state; OPAQUE void check() const {\n $U\n note(0); } };
        --- auto *made = new Widget@;\n init@(&made->state);\n made->check();"),
    route(Record, "inherited.", &["this->inherited.", "made->inherited."], "
        struct Named@ { char label; };\n struct Solid@ { virtual void check() = 0; $R inherited; };
        struct Box@ : Named@, Solid@ { int width; OPAQUE void check() override {\n $U\n note(0); } };
        --- auto *made = new Box@;\n init@(&made->inherited);\n static_cast<Solid@ *>(hide(static_cast<Solid@ *>(made)))->check();"),
    route(Record, "static_cast<Circle@ *>(shape)->extra.", &["circle->extra."], "
        struct Shape@ { $R common; };\n struct Circle@ : Shape@ { $R extra; };
        OPAQUE void draw@(Shape@ *shape) {\n $U\n note(0); }
        --- auto *circle = new Circle@;\n clear(circle, sizeof(Shape@));\n init@(&circle->extra);\n draw@(circle);\n keep(circle);"),
    route(Record, "request.", &["request."], "
        OPAQUE void submit@(const $R &request) {\n $U\n note(0); }
        OPAQUE $R make@() { $R request; init@(&request); return request; }
        --- submit@(make@());\n long totals[40] = {};\n keep(totals);"),
    route(Record, "captured.", &["captured."], "
        $R captured;\n init@(&captured);\n auto visit = [&]() OPAQUE {\n $U\n note(0); };\n visit();"),
    route(Record, "made[$I].", &["made[$I]."], "
        $R *made = new $R[5];\n for (int i = 0; i < 5; i++) init@(made + i);\n $U"),
];

const CONTAINERS: &[Route] = &[
    route(Record, "points[$I].", &["points[$I]."], "std::vector<$R> points(5);\n init@(&points[$I]);\n $U"),
    route(Record, "points.at(index).", &["points[$I].", "all[$I]."], "
        OPAQUE void visit@(const std::vector<$R> &points, int index) {\n $U\n note(0); }
        --- std::vector<$R> all(5);\n init@(&all[$I]);\n visit@(all, $I);"),
    route(Record, "point.", &["point.", "points[0]."], "
        std::vector<$R> points(pick(1));\n init@(&points[0]);\n for (const auto &point : points) {\n $U\n }"),
    route(Record, "board[$J][$I].", &["board[$J][$I]."], "
        std::vector<std::vector<$R>> board(5);\n for (auto &row : board) row.resize(5);\n init@(&board[$J][$I]);\n $U"),
    route(Record, "owner->items[$I].", &["owner->items[$I]."], "
        struct Owner@ { long id; std::vector<$R> spare, items; };
        --- auto *owner = new Owner@;\n owner->spare.resize(5);\n owner->items.resize(5);\n init@(&owner->items[$I]);\n $U"),
    route(Record, "listeners[$I].", &["listeners[$I]."], "
        std::map<int, $R> listeners;\n for (int key = 0; key < 5; key++) init@(&listeners[key]);\n $U"),
    route(Record, "found->second.", &["found->second.", "listeners[$I]."], "
        std::map<int, $R> listeners;\n for (int key = 0; key < 5; key++) init@(&listeners[key]);
        auto found = listeners.find($I);\n $U"),
    route(Record, "hosts[\"alpha\"].", &["hosts[\"alpha\"]."], "
        std::map<std::string, $R> hosts;\n init@(&hosts[\"beta\"]);\n init@(&hosts[\"alpha\"]);\n $U"),
    route(Record, "cache.at($I).", &["cache[$I]."], "
        std::unordered_map<long, $R> cache;\n for (long key = 0; key < 5; key++) init@(&cache[key]);\n $U"),
    route(Record, "jobs.back().", &["jobs.back()."], "std::list<$R> jobs(3);\n init@(&jobs.back());\n $U"),
    route(Record, "next->", &["next->", "std::next(jobs.begin(), 1)->"], "
        std::list<$R> jobs(3);\n auto next = ++jobs.begin();\n init@(&*next);\n $U"),
    route(Record, "pending[$I].", &["pending[$I]."], "std::deque<$R> pending(5);\n init@(&pending[$I]);\n $U"),
    route(Record, "owned->", &["owned->"], "std::unique_ptr<$R> owned(new $R);\n init@(owned.get());\n $U"),
    route(Record, "shared->", &["shared->"], "auto shared = std::make_shared<$R>();\n init@(shared.get());\n $U"),
    route(Record, "workers[$I]->", &["workers[$I]->"], "
        std::vector<std::unique_ptr<$R>> workers(5);\n for (auto &worker : workers) worker.reset(new $R);
        init@(workers[$I].get());\n $U"),
    route(Record, "maybe->", &["maybe.value()."], "std::optional<$R> maybe;\n maybe.emplace();\n init@(&*maybe);\n $U"),
    route(Record, "std::get<1>(either).", &["std::get<1>(either)."], "
        std::variant<long, $R> either;\n init@(&either.emplace<1>());\n $U"),
    route(Record, "std::get<1>(triple).", &["std::get<1>(triple)."], "
        std::tuple<int, $R, char> triple;\n init@(&std::get<1>(triple));\n $U"),
    route(Scalar, "counts[$I]", &["counts[$I]"], "std::array<$T, 5> counts;\n keep(&counts);\n $U"),
    route(Scalar, "buffer[$I]", &["buffer[$I]"], "std::unique_ptr<$T[]> buffer(new $T[5]);\n keep(buffer.get());\n $U"),
    route(Character, "brief[$I]", &["brief[$I]"], "std::string brief(NEW(char, 9), 9);\n keep(&brief);\n $U"),
    route(Character, "text[2$I]", &["text[2$I]"], "std::string text(NEW(char, 40), 40);\n keep(&text);\n $U"),
];
