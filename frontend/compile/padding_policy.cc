#include "frontend/compile/padding_policy.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "frontend/bounds/bounds.h"
#include "frontend/bounds/padding.h"
#include "frontend/compile/to_mlir.h"
#include "ir/graph.h"
#include "passes/bounds/pad.h"
#include "support/lru_cache.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

constexpr size_t kMostRecent = 32, kMostPaddings = 32;

// A hint or a collective names exact sizes.
bool IsLeftToCompiler(const Graph& graph) {
  return std::ranges::none_of(graph.nodes, [](const TapeNode* node) {
    return node->function->hint || node->function->is_collective;
  });
}

// The graphs of one structure.
class Family {
 public:
  struct Member {
    std::shared_ptr<const Padding> padding;  // Null if none serves it.
    SymbolValues values;
  };

  // `paddings_made` counts those of all families.
  Member Admit(const Graph& graph, const Outline& outline,
               int64_t& paddings_made) {
    if (!pattern_) pattern_ = std::make_shared<SizePattern>(outline);
    std::optional<SymbolValues> values = pattern_->Match(outline);
    if (!values) {
      Widen(outline);
      values = pattern_->Match(outline);
    }
    std::erase(recent_, *values);
    Member member = {Cheapest(*values), *values};
    if (!member.padding && recent_.size() >= 2 && can_pad_)
      member.padding = MakePadding(graph, *values, paddings_made);
    if (recent_.size() == kMostRecent) recent_.erase(recent_.begin());
    recent_.push_back(*std::move(values));
    return member;
  }

  // A graph that has a plan of its own is no longer a reason to pad.
  void Dismiss(const Outline& outline) {
    if (!pattern_) return;
    if (const auto values = pattern_->Match(outline))
      std::erase(recent_, *values);
  }

 private:
  void Widen(const Outline& outline) {
    auto wider = std::make_shared<SizePattern>(*pattern_);
    const std::vector<Number> before = wider->Widen(outline);
    for (SymbolValues& values : recent_) {
      SymbolValues renumbered;
      for (const Number number : before)
        renumbered.push_back(number.is_fixed() ? number.value
                                               : values[number.symbol]);
      values = std::move(renumbered);
    }
    // A pattern that keeps changing must settle before it is padded.
    if (chooser_ && !recent_.empty())
      recent_.erase(recent_.begin(), recent_.end() - 1);
    pattern_ = std::move(wider);
    chooser_.reset();
    paddings_.clear();
  }

  std::shared_ptr<const Padding> Cheapest(const SymbolValues& values) const {
    const auto found =
        std::ranges::find_if(paddings_, [&](const auto& padding) {
          return chooser_->Serve(padding->bounds, values);
        });
    return found == paddings_.end() ? nullptr : *found;
  }

  // Pads the graph once for a trial, to learn whether it can be padded, and
  // whether it appends.
  std::shared_ptr<const Padding> MakePadding(const Graph& graph,
                                             const SymbolValues& values,
                                             int64_t& paddings_made) {
    const auto padding = std::make_shared<Padding>(pattern_, values);
    std::optional<mlir::MLIRContext> context;
    const auto build = [&] {
      if (!context) {
        context.emplace(mlir::MLIRContext::Threading::DISABLED);
        context->loadDialect<TarryDialect, mlir::func::FuncDialect>();
      }
      const std::vector<std::optional<Sharding>> anywhere(
          graph.arguments.size());
      return *BuildUnpaddedModule(Padded(graph, padding, values), anywhere, {},
                                  *context);
    };
    if (!chooser_)
      chooser_.emplace(Growth(FunctionOf(*build())), graph.cost.ops);
    std::optional<SymbolValues> bounds = chooser_->Choose(values, recent_);
    if (!bounds) return nullptr;
    padding->bounds = *std::move(bounds);

    const mlir::OwningOpRef<mlir::ModuleOp> module = build();
    for (int32_t i = 0; i < std::ssize(graph.arguments); ++i) {
      if (FunctionOf(*module).getArgAttr(i, kSymbolsAttr))
        padding->padded_arguments.push_back(i);
    }
    can_pad_ = IsLeftToCompiler(graph) &&
               PadToBounds(FunctionOf(*module), /*appends=*/true).ok();
    if (!can_pad_) return nullptr;
    for (unsigned i = 0; i < graph.results.size(); ++i) {
      padding->appends |=
          graph.results[i].donor < 0 && DonorOf(FunctionOf(*module), i);
    }
    padding->id = Hasher().Add("padding", ++paddings_made).Finish();
    if (paddings_.size() == kMostPaddings) paddings_.pop_back();
    paddings_.push_back(padding);
    std::ranges::sort(paddings_, {}, [&](const auto& each) {
      return chooser_->SecondsAt(each->bounds);
    });
    return padding;
  }

  std::shared_ptr<const SizePattern> pattern_;
  std::vector<SymbolValues> recent_;  // The latest last. No two are equal.
  std::optional<BoundsChooser> chooser_;
  std::vector<std::shared_ptr<const Padding>> paddings_;  // The cheapest first.
  bool can_pad_ = true;
};

}  // namespace

class PaddingPolicy::Families {
 public:
  std::optional<Choice> Choose(const Graph& graph,
                               absl::FunctionRef<bool()> is_optimized) {
    Known& known = graphs_[graph.key];
    const bool repeats = known.paddings_made >= 0;
    if (repeats && !known.appends() && is_optimized()) {
      if (!std::exchange(known.is_dismissed, true)) {
        const Outline outline(graph);
        families_[outline.structure].Dismiss(outline);
      }
      return std::nullopt;
    }
    // A graph is looked at again only if a new padding may serve it.
    if (known.paddings_made != paddings_made_ ||
        !HasSameOffsets(known, graph)) {
      const Outline outline(graph);
      known.member =
          families_[outline.structure].Admit(graph, outline, paddings_made_);
      known.paddings_made = paddings_made_;
    }
    const auto& [padding, values] = known.member;
    if (!padding || forbidden_.contains(padding->id)) return std::nullopt;
    return Choice{Padded(graph, padding, values), repeats};
  }

  void Forbid(const Padding& padding) { forbidden_.insert(padding.id); }

 private:
  struct Known {
    bool appends() const { return member.padding && member.padding->appends; }

    Family::Member member;
    int64_t paddings_made = -1;  // When `member` was found.
    bool is_dismissed = false;
  };

  // A graph's key leaves out its offsets, but its pattern may have fixed them.
  static bool HasSameOffsets(const Known& known, const Graph& graph) {
    return !known.member.padding ||
           std::ranges::all_of(known.member.padding->pattern->fixed_offsets(),
                               [&](Graph::Offset offset) {
                                 return graph.scalars[offset.scalar] ==
                                        offset.value;
                               });
  }

  LruCache<Fingerprint, Known> graphs_{1024};
  LruCache<Fingerprint, Family> families_{64};
  absl::flat_hash_set<Fingerprint> forbidden_;
  int64_t paddings_made_ = 0;
};

absl::Status JoinPaddedArguments(runtime::Client& client, const Graph& padded) {
  for (const int32_t i : padded.padding->padded_arguments) {
    const Value& argument = *padded.arguments[i];
    if (argument.array->sharding().value_or(Sharding()).replicated()) continue;
    if (argument.is_hinted)
      return absl::FailedPreconditionError("a hint splits a padded argument");
    RETURN_IF_ERROR(client.Reshard(argument.array, Sharding()));
  }
  return absl::OkStatus();
}

PaddingPolicy::PaddingPolicy() : families_(std::make_unique<Families>()) {}

PaddingPolicy::~PaddingPolicy() = default;

std::optional<PaddingPolicy::Choice> PaddingPolicy::Choose(
    const Graph& graph, absl::FunctionRef<bool()> is_optimized) {
  if (graph.deterministic || graph.unread_donors > 0) return std::nullopt;
  return families_->Choose(graph, is_optimized);
}

void PaddingPolicy::Forbid(const Graph& padded) {
  families_->Forbid(*padded.padding);
}

}  // namespace tarry::frontend
