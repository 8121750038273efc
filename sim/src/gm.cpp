#include "gm.h"

#include <sys/mman.h>

#include <cmath>
#include <cstdio>
#include <unordered_map>

#include "core.h"

namespace ascsim {

uint64_t stream_stretch = 1;

namespace {

constexpr uint32_t PAGE = 4096;
// An allocation starts in the middle of its first slot.
constexpr uintptr_t SLOT = uintptr_t{2} << 30;
constexpr size_t SLOTS = (ZONE_END - GM_ZONE) / SLOT;

Allocation *slots[SLOTS];

size_t slot_of(const void *address) { return (uintptr_t(address) - GM_ZONE) / SLOT; }
size_t slots_for(uint64_t bytes) { return bytes / SLOT + 1 + (bytes % SLOT > SLOT / 4); }

}  // namespace

// One bit for each byte of a page.
struct ByteSet {
    uint64_t words[PAGE / 64] = {};

    template <class Visit> static void for_each_word(uint32_t begin, uint32_t end, Visit visit) {
        while (begin < end) {
            const uint32_t word = begin / 64, stop = smaller(end, (word + 1) * 64);
            visit(word, bit_span(begin % 64, stop - word * 64));
            begin = stop;
        }
    }
    void assign(uint32_t begin, uint32_t end, bool member) {
        for_each_word(begin, end,
                      [&](uint32_t i, uint64_t bits) { words[i] = member ? words[i] | bits : words[i] & ~bits; });
    }
    bool any(uint32_t begin, uint32_t end) const {
        uint64_t found = 0;
        for_each_word(begin, end, [&](uint32_t i, uint64_t bits) { found |= words[i] & bits; });
        return found;
    }
    uint32_t first_missing(uint32_t begin, uint32_t end) const {
        uint32_t first = end;
        for_each_word(begin, end, [&](uint32_t i, uint64_t bits) {
            if (bits & ~words[i]) first = smaller(first, i * 64 + __builtin_ctzll(bits & ~words[i]));
        });
        return first;
    }
};

struct Access {
    uint16_t begin, end, block;
    pipe_t pipe;
    Track track;
    GmUse use;
    uint32_t serial, phase;
    Site site;
    // A scalar write that is still in its core's cache.
    bool dirty;
};

struct Accesses {
    ByteSet bytes;
    std::vector<Access> list;

    void add(const Access &access) {
        bytes.assign(access.begin, access.end, true);
        // Neighbouring threads extend what an earlier one began.
        for (size_t i = list.size(), tried = 0; i-- > 0 && tried++ < 8;) {
            Access &old = list[i];
            if (old.serial != access.serial || old.block != access.block || old.track != access.track) break;
            if (old.use == access.use && old.begin <= access.end && access.begin <= old.end) {
                old.begin = smaller(old.begin, access.begin);
                old.end = larger(old.end, access.end);
                return;
            }
        }
        list.push_back(access);
    }
    // Drops what `chosen` accesses have in a range, unless that would cut one in two.
    template <class Choose> void forget(uint16_t begin, uint16_t end, Choose chosen) {
        size_t kept = 0;
        for (Access old : list) {
            if (old.begin < end && begin < old.end && chosen(old)) {
                if (begin <= old.begin) old.begin = end;
                else if (old.end <= end) old.end = begin;
            }
            if (old.begin < old.end) list[kept++] = old;
        }
        list.resize(kept);
    }
    void clear() {
        if (list.empty()) return;
        bytes = {};
        list.clear();
    }
};

// A page as the scalar cache or SIMT's sees it, one bit for each 64 bytes.
struct CacheLines {
    uint64_t block_run = 0, counted[2] = {};
    uint64_t filling = 0, held = 0, stale = 0;
};

struct Page {
    ByteSet defined;
    uint64_t launch = 0;
    uint32_t read_phase = 0;
    bool has_scalar_write = false;
    Accesses reads, writes;
    // While all its writes are atomic: for each first byte, the latest of them in `writes`.
    bool has_only_atomics = true;
    std::unordered_map<uint16_t, size_t> latest_atomic;
    CacheLines caches[2];
    uint32_t l2_sectors = 0;
    double l2_time = 0;
};

namespace {

Page &page_at(Allocation &allocation, uint64_t index) {
    std::unique_ptr<Page> &page = allocation.pages[index];
    if (!page) page = std::make_unique<Page>();
    return *page;
}

// Calls `visit(page, begin, end, offset of the page)` for each page of a range.
template <class Visit> void for_each_page(const GmRange &range, Visit visit) {
    for (uint64_t at = range.offset, end = at + range.bytes; at < end;) {
        const uint64_t start = at / PAGE * PAGE, stop = smaller(end, start + PAGE);
        visit(page_at(range.allocation, at / PAGE), uint32_t(at - start), uint32_t(stop - start), start);
        at = stop;
    }
}

uint64_t lines_of(uint32_t begin, uint32_t end, uint32_t line) {
    return bit_span(begin / line * line / 64, round_up(end, line) / 64);
}

CacheLines &cache_lines(Page &page, bool simt) {
    CacheLines &lines = page.caches[simt];
    if (lines.block_run != core->run) lines = {core->run};
    if (lines.filling != core->cache_filling[simt])
        lines.filling = core->cache_filling[simt], lines.held = lines.stale = 0;
    return lines;
}

bool is_scalar_write(const Access &access) { return access.pipe == PIPE_S && access.use == GmUse::Write; }

bool repeats(const Access &earlier, const Access &now) {
    return earlier.begin == now.begin && earlier.end == now.end && earlier.block == now.block &&
           earlier.use == now.use && earlier.track == now.track;
}

// Atomics never conflict with each other, so one need not meet the many others of its page.
void add_among_atomics(Page &page, const Access &now) {
    std::vector<Access> &list = page.writes.list;
    size_t &latest = page.latest_atomic[now.begin];
    if (latest < list.size() && repeats(list[latest], now)) {
        list[latest] = now;
        return;
    }
    page.writes.add(now);
    latest = list.size() - 1;
}

void check_pair(Page &page, const Access &earlier, const Access &now, const GmRange &range, uint64_t page_offset) {
    const bool overlaps = earlier.begin < now.end && now.begin < earlier.end;
    const bool writes = now.use != GmUse::Read, wrote = earlier.use != GmUse::Read;
    const bool concurrent = earlier.block != now.block && earlier.phase == now.phase;
    const bool other_core = earlier.block != now.block || member_of(earlier.track) != member_of(now.track);
    if (!overlaps) {
        const bool shares_line =
            lines_of(earlier.begin, earlier.end, SCALAR_LINE) & lines_of(now.begin, now.end, SCALAR_LINE);
        const bool may_collide = other_core && earlier.phase == now.phase && writes && wrote;
        if (may_collide && shares_line && (is_scalar_write(earlier) || is_scalar_write(now))) {
            fail(Fault::CoreRace, earlier.site,
                 "blocks %u and %u write to one 64-byte line of global memory, and a scalar write stores all of it",
                 earlier.block, now.block);
        }
        return;
    }
    if (earlier.use == GmUse::Atomic && now.use == GmUse::Atomic) return;
    const bool unordered =
        earlier.block == now.block && !core->pipes.has_finished(earlier.track, earlier.serial, core->now);
    const bool unflushed = earlier.dirty && (other_core || now.pipe != PIPE_S || now.use == GmUse::Atomic);
    const bool stale = !writes && now.pipe <= PIPE_V &&
                       (cache_lines(page, now.pipe == PIPE_V).stale & lines_of(now.begin, now.end, SCALAR_LINE));
    if (!concurrent && !unordered && !unflushed && !stale) return;

    char place[96];
    snprintf(place, sizeof place, "byte %lu of a %lu-byte buffer in global memory",
             page_offset + larger(earlier.begin, now.begin), range.allocation.bytes);
    if (concurrent) {
        fail(Fault::CoreRace, earlier.site, "block %u %s %s, which block %u %s", now.block, writes ? "writes" : "reads",
             place, earlier.block, wrote ? "writes" : "reads");
    }
    if (unordered) fail_unordered(place, writes, {earlier.pipe, earlier.track, earlier.serial, earlier.site}, wrote);
    fail(Fault::StaleCache, earlier.site, "%s was written, but %s", place,
         unflushed ? "only into the scalar cache; call DataCacheCleanAndInvalid after the write"
                   : "this core's cache still holds the old line; invalidate it before the read");
}

}  // namespace

Allocation::Allocation(uint8_t *data, uint64_t bytes) : data(data), bytes(bytes), pages(round_up(bytes, PAGE) / PAGE) {}
Allocation::~Allocation() { munmap(data, bytes); }

void *gm_allocate(uint64_t bytes) {
    // Slots are taken in turn, so that a freed address stays dead for long.
    static size_t next = 0;
    const size_t needed = slots_for(bytes);
    for (size_t tried = 0, free_run = 0; tried < 2 * SLOTS; tried++) {
        if (next == SLOTS) next = free_run = 0;
        free_run = slots[next++] ? 0 : free_run + 1;
        if (free_run < needed) continue;
        uint8_t *data = map_at(GM_ZONE + (next - needed) * SLOT + SLOT / 2, bytes);
        if (!data) return nullptr;
        Allocation *allocation = new Allocation(data, bytes);
        // Most blocks do not run in an estimate, so what they would have written counts as defined.
        allocation->all_defined = device.estimate_only;
        for (size_t slot = next - needed; slot < next; slot++) slots[slot] = allocation;
        return data;
    }
    return nullptr;
}

bool gm_free(void *address) {
    Allocation *allocation = in_gm(address) ? slots[slot_of(address)] : nullptr;
    if (!allocation || allocation->data != address) return false;
    for (size_t i = 0; i < slots_for(allocation->bytes); i++) slots[slot_of(address) + i] = nullptr;
    delete allocation;
    return true;
}

GmRange gm_locate(const void *address, uint64_t bytes, const char *what) {
    Allocation *allocation = in_gm(address) ? slots[slot_of(address)] : nullptr;
    if (!allocation) fail(Fault::OutOfBounds, "%s is at %p, which is in no buffer of global memory", what, address);
    const int64_t offset = (const uint8_t *)address - allocation->data;
    if (offset < 0 || bytes > allocation->bytes || offset + bytes > allocation->bytes) {
        fail(Fault::OutOfBounds, "%s covers bytes %ld to %ld of a %lu-byte buffer in global memory", what, offset,
             offset + bytes, allocation->bytes);
    }
    return {*allocation, uint64_t(offset), bytes};
}

uint64_t gm_first_undefined(const GmRange &range) {
    uint64_t first = range.bytes;
    if (range.allocation.all_defined) return first;
    for_each_page(range, [&](Page &page, uint32_t begin, uint32_t end, uint64_t start) {
        const uint32_t missing = page.defined.first_missing(begin, end);
        if (missing < end) first = smaller(first, start + missing - range.offset);
    });
    return first;
}

void gm_set_defined(const GmRange &range, bool defined) {
    Allocation &allocation = range.allocation;
    auto assign = [](const GmRange &part, bool value) {
        for_each_page(
            part, [&](Page &page, uint32_t begin, uint32_t end, uint64_t) { page.defined.assign(begin, end, value); });
    };
    if (defined && (allocation.all_defined || range.bytes == allocation.bytes)) {
        allocation.all_defined = true;
        return;
    }
    if (allocation.all_defined) assign({allocation, 0, allocation.bytes}, true);
    allocation.all_defined = false;
    assign(range, defined);
}

void gm_track(const GmRange &range, GmUse use) {
    const Stamp &stamp = core->now;
    range.allocation.used_in = stream_stretch;
    if (use != GmUse::Read) range.allocation.written_in = stream_stretch;
    for_each_page(range, [&](Page &page, uint32_t begin, uint32_t end, uint64_t start) {
        if (page.launch != launch.serial || page.read_phase != launch.phase) page.reads.clear();
        if (page.launch != launch.serial) {
            page.writes.clear();
            page.has_scalar_write = false;
            page.has_only_atomics = true;
        }
        if (use == GmUse::Write) page.has_only_atomics = false;
        const bool is_among_atomics = use == GmUse::Atomic && page.has_only_atomics;
        page.launch = launch.serial;
        page.read_phase = launch.phase;

        Access now = {uint16_t(begin), uint16_t(end), uint16_t(core->block), stamp.pipe,
                      stamp.track,     use,           stamp.serial,          launch.phase,
                      stamp.site,      false};
        if (is_scalar_write(now)) {
            now.dirty = page.has_scalar_write = true;
            if (core->dirty_pages.empty() || core->dirty_pages.back() != &page) core->dirty_pages.push_back(&page);
        }
        Access *repeated = nullptr;
        bool follows_own_write = false;
        const bool may_conflict = page.writes.bytes.any(begin, end) || (use != GmUse::Read && page.has_scalar_write);
        if (may_conflict && !is_among_atomics) {
            for (Access &earlier : page.writes.list) {
                check_pair(page, earlier, now, range, start);
                follows_own_write |= earlier.block == now.block;
                if (repeats(earlier, now)) repeated = &earlier;
            }
        }
        if (use == GmUse::Read) {
            // Blocks run in turn, so a byte's first reader is enough to expose any other block that writes it later.
            // Where a block passes data to itself, as through a ring, each pipe's last copy counts too.
            const bool is_passed_on = follows_own_write && now.pipe == PIPE_MTE2;
            if (is_passed_on) {
                page.reads.forget(begin, end,
                                  [&](const Access &old) { return old.block == now.block && old.track == now.track; });
            }
            if (is_passed_on || page.reads.bytes.first_missing(begin, end) < end) page.reads.add(now);
            return;
        }
        if (page.reads.bytes.any(begin, end)) {
            for (const Access &earlier : page.reads.list) check_pair(page, earlier, now, range, start);
        }
        if (use == GmUse::Write && now.pipe >= PIPE_MTE3 && page.writes.bytes.any(begin, end)) {
            // This copy follows all earlier uses of its bytes, so it can stand for them, and a ring's lists stay short.
            page.reads.forget(begin, end, [](const Access &) { return true; });
            page.writes.forget(begin, end, [](const Access &) { return true; });
            page.reads.bytes.assign(begin, end, false);
            repeated = nullptr;
        }
        if (is_among_atomics) add_among_atomics(page, now);
        else if (repeated) *repeated = now;
        else page.writes.add(now);
        for (const bool simt : {false, true}) {
            if (use == GmUse::Write && stamp.pipe == (simt ? PIPE_V : PIPE_S)) continue;
            if (page.caches[simt].block_run != core->run) continue;
            CacheLines &lines = cache_lines(page, simt);
            lines.stale |= lines.held & lines_of(begin, end, SCALAR_LINE);
        }
    });
}

uint64_t sector_bytes(const GmRange &range) { return round_up(range.offset % SECTOR + range.bytes, SECTOR); }

uint64_t l2_look_up(const GmRange &range, double time, bool keeps) {
    uint64_t absent = 0;
    for_each_page(range, [&](Page &page, uint32_t begin, uint32_t end, uint64_t) {
        const uint32_t sectors = bit_span(begin / SECTOR, round_up(end, SECTOR) / SECTOR);
        if (std::fabs(time - page.l2_time) > device.l2_bytes * costs.l2_usable_share) page.l2_sectors = 0;
        absent += __builtin_popcount(sectors & ~page.l2_sectors) * SECTOR;
        if (!keeps) return;
        page.l2_sectors |= sectors;
        page.l2_time = time;
    });
    return absent;
}

uint64_t gm_transfer(const GmRange &range, bool write, bool bypass_l2) {
    Traffic &traffic = core->traffic;
    // All cores fill L2 at about the pace of this one.
    const double time = launch.l2_time + double(traffic.allocated_bytes) * launch.concurrent_blocks;
    const uint64_t spanned = sector_bytes(range), absent = l2_look_up(range, time, !bypass_l2);
    (write ? traffic.l2_written_bytes : traffic.l2_read_bytes) += spanned;
    if (!bypass_l2) {
        traffic.allocated_bytes += absent;
        Misses &misses = traffic.misses_in(range.allocation);
        (write ? misses.written : misses.read) += absent;
    } else if (write) {
        traffic.bypassing_written_bytes += spanned;
    } else {
        traffic.bypassing_missed_bytes += absent;
    }
    return spanned;
}

uint32_t gm_cached_transfer(const GmRange &range, bool write) {
    const bool simt = mode == Mode::Simt;
    const uint32_t line = simt ? SECTOR : SCALAR_LINE;
    uint32_t fresh_bytes = 0;
    for_each_page(range, [&](Page &page, uint32_t begin, uint32_t end, uint64_t) {
        CacheLines &lines = cache_lines(page, simt);
        const uint64_t touched = lines_of(begin, end, line), fresh = touched & ~lines.counted[write];
        if (!write) lines.held |= touched;
        lines.counted[write] |= touched;
        if (fresh) fresh_bytes += __builtin_popcountll(fresh) * 64;
    });
    if (!fresh_bytes) return 0;
    (write ? core->traffic.written_bytes : core->traffic.read_bytes) += fresh_bytes;
    return gm_transfer(range, write, false);
}

void gm_invalidate(bool simt, const void *address) {
    auto write_back = [](Page &page, uint64_t lines) {
        for (Access &access : page.writes.list) {
            const bool is_own = access.block == core->block && member_of(access.track) == core->member;
            if (is_own && (lines_of(access.begin, access.end, SCALAR_LINE) & lines)) access.dirty = false;
        }
    };
    if (!address) {
        core->cache_filling[simt]++;
        if (simt) return;
        for (Page *page : core->dirty_pages) write_back(*page, ~uint64_t{0});
        core->dirty_pages.clear();
        return;
    }
    for_each_page(gm_locate(address, 1, "the line to invalidate"),
                  [&](Page &page, uint32_t begin, uint32_t end, uint64_t) {
                      const uint64_t dropped = lines_of(begin, end, simt ? SECTOR : SCALAR_LINE);
                      CacheLines &lines = cache_lines(page, simt);
                      lines.held &= ~dropped;
                      lines.stale &= ~dropped;
                      if (!simt) write_back(page, dropped);
                  });
}

}  // namespace ascsim
