// What a plug-in from another release looks like.

#include <cstdlib>

extern "C" int easgd_plugin_version() { return 999; }
extern "C" void easgd_register_plugin() { std::abort(); }
