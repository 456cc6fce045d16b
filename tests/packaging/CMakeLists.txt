# A user's C++ project. REQUEST is the version that it asks for.
cmake_minimum_required(VERSION 3.19)
project(app CXX)

find_package(mixprec ${REQUEST} REQUIRED)
# A dependency may look for the package again.
find_package(mixprec REQUIRED)

set_source_files_properties(app.c PROPERTIES LANGUAGE CXX)
add_executable(shared app.c)
target_link_libraries(shared PRIVATE mixprec::mixprec)
add_executable(static app.c)
target_link_libraries(static PRIVATE mixprec::mixprec_static)
