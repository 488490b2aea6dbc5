! Addresses for arrays of ELEMENT, with copies only of those that have gaps. A dummy argument that was declared
! contiguous would not do: gfortran then copies any pointer or assumed-shape array, even if it lies on the GPU.

    ! These two take C's descriptors, since gfortran's SELECT RANK reads beyond the end of its own.
    subroutine gather(array, count, copy) bind(c, name="")
        ELEMENT, intent(in) :: array(..)
        integer(c_int64_t), value :: count
        ELEMENT, intent(out) :: copy(count)
        select rank (array)
        rank (1); copy = pack(array, .true.)
        rank (2); copy = pack(array, .true.)
        rank (3); copy = pack(array, .true.)
        rank (4); copy = pack(array, .true.)
        rank (5); copy = pack(array, .true.)
        rank (6); copy = pack(array, .true.)
        rank (7); copy = pack(array, .true.)
        rank (8); copy = pack(array, .true.)
        rank (9); copy = pack(array, .true.)
        rank (10); copy = pack(array, .true.)
        rank (11); copy = pack(array, .true.)
        rank (12); copy = pack(array, .true.)
        rank (13); copy = pack(array, .true.)
        rank (14); copy = pack(array, .true.)
        rank (15); copy = pack(array, .true.)
        end select
    end subroutine

    subroutine scatter(array, count, copy) bind(c, name="")
        ELEMENT, intent(inout) :: array(..)
        integer(c_int64_t), value :: count
        ELEMENT, intent(in) :: copy(count)
        select rank (array)
        rank (1); array = reshape(copy, shape(array))
        rank (2); array = reshape(copy, shape(array))
        rank (3); array = reshape(copy, shape(array))
        rank (4); array = reshape(copy, shape(array))
        rank (5); array = reshape(copy, shape(array))
        rank (6); array = reshape(copy, shape(array))
        rank (7); array = reshape(copy, shape(array))
        rank (8); array = reshape(copy, shape(array))
        rank (9); array = reshape(copy, shape(array))
        rank (10); array = reshape(copy, shape(array))
        rank (11); array = reshape(copy, shape(array))
        rank (12); array = reshape(copy, shape(array))
        rank (13); array = reshape(copy, shape(array))
        rank (14); array = reshape(copy, shape(array))
        rank (15); array = reshape(copy, shape(array))
        end select
    end subroutine

    ! `copy` must have the target attribute, and last while the address is in use.
    type(c_ptr) function place_of(array, copy)
        ELEMENT, intent(in), target, optional :: array(..)
        ELEMENT, allocatable, intent(inout), target :: copy(:)
        place_of = c_null_ptr
        if (.not. present(array)) return
        place_of = address_of(array)
        if (rank(array) == 0 .or. .not. c_associated(place_of)) return
        if (is_contiguous(array)) return
        allocate (copy(size(array, kind=c_int64_t)))
        call gather(array, size(copy, kind=c_int64_t), copy)
        place_of = c_loc(copy)
    end function

    subroutine put_back(array, copy)
        ELEMENT, intent(inout), optional :: array(..)
        ELEMENT, allocatable, intent(in) :: copy(:)
        if (allocated(copy)) call scatter(array, size(copy, kind=c_int64_t), copy)
    end subroutine
