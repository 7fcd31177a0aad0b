// Each file is one program of many cases, which check themselves: `program NAME [faulty]`.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

static std::map<std::string, void (*)()> cases;
static bool faulty;

#define CASE(name)                                          \
    static void name();                                     \
    static auto name##_entry = cases.emplace(#name, name);  \
    static void name()
#define CHECK(holds) ((holds) ? (void)0 : (printf("line %d: %s\n", __LINE__, #holds), exit(3)))
#define OK(call) CHECK((call) == 0)

template <class T>
T *on_device(const std::vector<T> &values) {
    T *array;
    OK(cudaMalloc(&array, values.size() * sizeof(T)));
    OK(cudaMemcpy(array, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    return array;
}

// It frees the array too.
template <class T>
std::vector<T> taken(T *array, size_t count) {
    std::vector<T> values(count);
    OK(cudaMemcpy(values.data(), array, count * sizeof(T), cudaMemcpyDeviceToHost));
    OK(cudaFree(array));
    return values;
}

template <class T>
std::vector<T> counting(size_t count, int period = 1 << 30) {
    std::vector<T> values(count);
    for (size_t i = 0; i < count; i++) values[i] = T(float(i % period));
    return values;
}

int main(int count, char **words) {
    faulty = count > 2;
    cases.at(words[1])();
    puts("done");
}
