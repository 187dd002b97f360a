#include "cuda_kernels/fusion/kernel_cache.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <thread>
#include <vector>

namespace winnow::test {
namespace {

namespace fs = std::filesystem;

class KernelCacheTest : public testing::Test {
 protected:
  ~KernelCacheTest() override { fs::remove_all(root); }

  std::vector<fs::path> files() const {
    return std::vector<fs::path>(fs::directory_iterator(folder), fs::directory_iterator());
  }

  static bool holds(const KernelCache& cache, const std::string& key, const KernelImage& image) {
    const std::optional<KernelImage> found = cache.find(key);
    return found && found->cubin == image.cubin && found->ptx == image.ptx;
  }

  const fs::path root = testing::TempDir() + "winnow-kernel-cache-" + std::to_string(getpid());
  const fs::path folder = root / "kernels";
  const KernelCache cache{folder.string()};
  const KernelImage image{std::string("cu\0bin", 6), "ptx"};
};

TEST_F(KernelCacheTest, GivesBackWhatItHoldsUnderThatKeyAlone) {
  EXPECT_FALSE(cache.find("a"));
  cache.insert("a", image);
  cache.insert("b", {"", "only ptx"});
  EXPECT_TRUE(holds(KernelCache(folder.string()), "a", image));
  EXPECT_TRUE(holds(cache, "b", {"", "only ptx"}));

  const std::vector<fs::path> both = files();
  fs::rename(both.at(0), root / "swapped");
  fs::rename(both.at(1), both.at(0));
  fs::rename(root / "swapped", both.at(1));
  EXPECT_FALSE(cache.find("a"));
  EXPECT_FALSE(cache.find("b"));
}

TEST_F(KernelCacheTest, IsPrivateAndIgnoresWhatOthersCouldHaveWritten) {
  cache.insert("a", image);
  const fs::path file = files().at(0);
  for (const fs::path& path : {root, folder, file})
    EXPECT_EQ(fs::status(path).permissions() & ~fs::perms::owner_all, fs::perms::none) << path;
  fs::permissions(file, fs::perms::group_write, fs::perm_options::add);
  EXPECT_FALSE(cache.find("a"));
}

TEST_F(KernelCacheTest, AnyDamageIsAMissThatTheNextInsertMends) {
  cache.insert("key", image);
  const fs::path file = files().at(0);
  const auto bytes = static_cast<std::streamoff>(fs::file_size(file));
  for (std::streamoff at = 0; at < bytes; ++at) {
    std::fstream stream(file);
    const int byte = stream.seekg(at).get();
    stream.seekp(at).put(static_cast<char>(byte ^ 1)).flush();
    EXPECT_FALSE(cache.find("key")) << "byte " << at;
    cache.insert("key", image);
    fs::resize_file(file, at);
    EXPECT_FALSE(cache.find("key")) << "cut to " << at;
    cache.insert("key", image);
    ASSERT_TRUE(holds(cache, "key", image));
  }
}

TEST_F(KernelCacheTest, KeepsNothingWhereItIsOffOrCannotWrite) {
  fs::create_directories(root);
  std::ofstream(root / "file") << "not a folder";
  for (const std::string& place : {std::string(), (root / "file/kernels").string()}) {
    const KernelCache useless(place);
    useless.insert("a", image);
    useless.evict();
    EXPECT_FALSE(useless.find("a"));
  }
}

TEST_F(KernelCacheTest, EvictsTheLeastRecentlyUsedAndNoOtherFile) {
  const KernelImage large{std::string(1000, 'x'), "ptx"};
  const KernelCache small(folder.string(), 2500);
  for (const char* key : {"a", "b", "c"}) small.insert(key, large);
  std::ofstream(folder / "notes.txt") << std::string(5000, 'y');
  for (const fs::path& file : files())
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  ASSERT_TRUE(small.find("a") && small.find("c"));
  small.evict();
  EXPECT_TRUE(small.find("a") && small.find("c"));
  EXPECT_FALSE(small.find("b"));
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
}

TEST_F(KernelCacheTest, AReaderAlwaysFindsAWholeEntryWhileOthersWriteIt) {
  const KernelImage large{std::string(100'000, 'x'), "ptx"};
  cache.insert("a", large);
  {
    const auto write = [&] {
      for (int i = 0; i < 30; ++i) cache.insert("a", large);
    };
    const std::jthread first(write), second(write);
    for (int i = 0; i < 60; ++i) EXPECT_TRUE(holds(cache, "a", large));
  }
  EXPECT_EQ(files().size(), 1);
}

}  // namespace
}  // namespace winnow::test
