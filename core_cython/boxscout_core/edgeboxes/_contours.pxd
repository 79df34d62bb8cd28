from libcpp.vector cimport vector

from boxscout_core.edgeboxes._groups cimport EdgeGroups

cdef struct Link:
    int group
    float strength

# A list of links for each group: those of group g are links[starts[g]:starts[g + 1]].
cdef cppclass LinkLists:
    vector[int] starts
    vector[Link] links

cdef int trace_contours(EdgeGroups edges, float gamma, LinkLists& contours) except -1 nogil
