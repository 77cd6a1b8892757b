// Boost's r_c_shortest_paths, pruned by a reverse Dijkstra search for each resource.
// Input: nodes links resources queries; `tail head cost r...` a link; `source target limit...` a query.
// Output: the cost (-1 if none) and the least CPU seconds of three runs, a query. Building the graph is not timed.
#include <array>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/dijkstra_shortest_paths.hpp>
#include <boost/graph/r_c_shortest_paths.hpp>
#include <boost/graph/reverse_graph.hpp>
#include <cstdio>
#include <ctime>
#include <iostream>

template <int K> void run(int nodes, int links, int queries) {
  using Use = std::array<double, K + 1>;  // the cost comes first
  struct Link { int index; Use use; };
  using Graph = boost::adjacency_list<boost::vecS, boost::vecS, boost::bidirectionalS, boost::no_property, Link>;
  using Edge = typename Graph::edge_descriptor;
  Graph graph(nodes);
  std::vector<std::vector<double>> lengths(K + 1, std::vector<double>(links)), left(K + 1, std::vector<double>(nodes));
  for (int index = 0, tail, head; index < links; index++) {
    Link link{index, {}};
    std::cin >> tail >> head;
    for (int k = 0; k <= K; k++) std::cin >> link.use[k], lengths[k][index] = link.use[k];
    add_edge(tail, head, link, graph);
  }
  auto reversed = boost::make_reverse_graph(graph);
  for (int source, target; queries--;) {
    Use limit;
    std::cin >> source >> target;
    for (int k = 1; k <= K; k++) std::cin >> limit[k];
    double best = -1, least = 1e9;
    for (int repeat = 0; repeat < 3; repeat++) {
      auto began = std::clock();
      for (int k = 1; k <= K; k++)
        dijkstra_shortest_paths(reversed, target,
            boost::weight_map(make_iterator_property_map(lengths[k].begin(), get(&Link::index, reversed)))
                .distance_map(left[k].data()));
      auto extend = [&](const Graph& g, Use& next, const Use& last, Edge edge) {
        next[0] = last[0] + g[edge].use[0];
        for (int k = 1; k <= K; k++)
          if ((next[k] = last[k] + g[edge].use[k]) + left[k][boost::target(edge, g)] > limit[k]) return false;
        return true;
      };
      auto dominates = [](const Use& a, const Use& b) {
        for (int k = 0; k <= K; k++)
          if (a[k] > b[k]) return false;
        return true;
      };
      // The call for a single answer can return a path that is not the cheapest.
      std::vector<std::vector<Edge>> paths;
      std::vector<Use> totals;
      r_c_shortest_paths(graph, get(boost::vertex_index, graph), get(&Link::index, graph), source, target, paths,
                         totals, Use{}, extend, dominates);
      for (auto& total : totals) best = best < 0 ? total[0] : std::min(best, total[0]);
      least = std::min(least, double(std::clock() - began) / CLOCKS_PER_SEC);
    }
    std::printf("%.17g %.9f\n", best, least);
  }
}

int main() {
  int nodes, links, resources, queries;
  std::cin >> nodes >> links >> resources >> queries;
  if (resources != 1 && resources != 10) return 1;
  (resources == 1 ? run<1> : run<10>)(nodes, links, queries);
}
