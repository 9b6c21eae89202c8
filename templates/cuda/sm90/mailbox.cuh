// Carries a value from each thread of the first consumer to the same thread of the second, and perhaps a reply.

#pragma once

#include "cuda/sm90/channels.cuh"

class Mailbox {
 public:
  static INLINE void send(const auto& letter) {
    emptied().sync();
    write(letter);
    posted().arrive();
  }

  static INLINE void receive(auto& letter) {
    posted().sync();
    read(letter);
    emptied().arrive();
  }

  // The first consumer must take a reply before it sends again.
  static INLINE void reply(const auto& letter) {
    write(letter);
    replied().arrive();
  }

  static INLINE void take_reply(auto& letter) {
    replied().sync();
    read(letter);
  }

  // The second consumer arrives here before its first letter, and the first waits here after its last.
  static INLINE NamedBarrier emptied() { return {2}; }

 private:
  static INLINE NamedBarrier posted() { return {1}; }
  static INLINE NamedBarrier replied() { return {3}; }

  template <class Letter>
  static INLINE void write(const Letter& letter) {
    for_each<sizeof(Letter) / sizeof(u64)>([&](int i) { own(i) = reinterpret_cast<const u64*>(&letter)[i]; });
  }

  template <class Letter>
  static INLINE void read(Letter& letter) {
    for_each<sizeof(Letter) / sizeof(u64)>([&](int i) { reinterpret_cast<u64*>(&letter)[i] = own(i); });
  }

  static INLINE u64& own(int word) {
    return reinterpret_cast<u64*>(tile_memory + Slots::bytes)[word * 128 + threadIdx.x % 128];
  }
};
